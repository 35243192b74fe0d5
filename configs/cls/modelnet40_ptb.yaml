# PPT-PTB on ModelNet40.
base: modelnet40
prompt: {adapter: block}
train: {epoch_share: 0.3}
