# Parts of the built-in shapes or, with --data, of your clouds with a per-point `label`.
base: default
task: parts
label_smoothing: 0.0
model:
  points: 512
  encoder: {groups: 128, radius: 0.2, normals: true, norm: batch}
align: {epochs: 5}
prompt: {tokens: 2, part_width: 48}
data:
  builtin_holdout: []
  builtin_count: 40
  augment: {turn: none, scale: 0.1, shift: 0.02, jitter: 0.002}
train: {epochs: 15, batch_size: 16, precision: auto}
optim: {lr: 0.005}
