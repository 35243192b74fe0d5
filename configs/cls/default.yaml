# Offline, on the built-in shapes: align a small encoder and text tower on 14 classes, then tune prompts for 6 others.
label_smoothing: 0.0 # smoothing erases the differences within a class, which are what tells new classes apart
model:
  points: 256
  encoder: {width: 24, groups: 64, radius: 0.25, height: true, normals: true, norm: layer}
  text: {width: 64, merges: 256}
align: {epochs: 20, lr: 0.002, name_weight: 0.5}
prompt: {per_class: true}
data:
  builtin_holdout: [airplane, bottle, cactus, lamp, sofa, stool]
  describe: true
  augment: {scale: 0.15}
train: {epochs: 60, batch_size: 32}
optim: {lr: 0.01, weight_decay: 0.05, warmup_ratio: 0.05}
eval: {votes: 4}
