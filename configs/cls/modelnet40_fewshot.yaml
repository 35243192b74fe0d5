# PPT's few-shot protocol: data.shots shapes of every class, scored on the whole test set.
base: modelnet40
prompt: {adapter: ffn}
data: {shots: 16, draws: 5, val_share: 0}
train: {batch_size: 40}
