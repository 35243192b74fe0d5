# PPT-Base on ModelNet40.
base: ulip
data: {modelnet: 40}
train: {batch_size: 30, epoch_share: 0.4}
