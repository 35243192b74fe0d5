# Parts of the built-in shapes or, with --data, of your clouds with a per-point `label`.
base: default
task: parts
model:
  points: 512
  embedding: 64
  encoder: {width: 16, groups: 128, radius: 0.2, norm: batch}
align: {epochs: 4, name_weight: 1.0}
prompt: {tokens: 2, part_width: 48}
data:
  builtin_holdout: []
  builtin_count: 40
  augment: {turn: none, scale: 0.1, shift: 0.02, jitter: 0.002}
train: {epochs: 18, batch_size: 8, precision: auto, log_every: 50}
optim: {lr: 0.007}
predict: {min_probability: 0}
