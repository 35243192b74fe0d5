# PPT-FFN on ModelNet40.
base: ulip
prompt: {adapter: ffn}
data: {modelnet: 40}
