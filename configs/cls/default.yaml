# Offline, on the built-in shapes: align a small encoder and text tower on 14 classes, then tune prompts for 6 others.
model:
  points: 256
  embedding: 64
  encoder: {width: 16, groups: 64, radius: 0.25, height: true, norm: layer}
  text: {width: 64, merges: 256}
align: {epochs: 30, lr: 0.002}
prompt: {per_class: true}
data:
  builtin_holdout: [airplane, bottle, cactus, lamp, sofa, stool]
  describe: true
train: {epochs: 30, batch_size: 32}
optim: {lr: 0.003, weight_decay: 0.05, warmup_ratio: 0.05}
