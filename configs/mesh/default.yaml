# Point cloud -> mesh on built-in shapes: a few minutes on 2 cores.
tokenizer:
  bins: 256  # a cell is about a quarter of the distance between input points
data:
  workers: auto
  shapes: 4000
  augmentation:
    jitter_share: 0.05
    no_normals: 0.1
    sparse: 0.15
model:
  width: 96
  depth: 2
  heads: 3
train:
  max_steps: 1200
  batch_size: 4
  save_every: 100
optim:
  lr: 4e-3
  warmup_steps: 30
eval:
  training_limit: 40
