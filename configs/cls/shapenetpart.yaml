# PPT's part segmentation, published for 6 GPUs.
base: ulip
task: parts
model: {points: 2048}
prompt: {part_width: 128}
data:
  augment: {scale: 0, shift: 0}
train: {batch_size: 15}
optim: {lr: 0.001}
