# PPT's part segmentation, published for 6 GPUs.
base: ulip
task: parts
model: {points: 2048}
prompt: {part_head: propagation, part_width: 128, balance_parts: false, scale: 14.285714285714286} # CLIP's first scale
data:
  augment: {scale: 0, shift: 0, with_replacement: true}
train: {batch_size: 15}
optim: {lr: 0.001}
eval: {watch_test: false, best_parts_by: class_miou}
