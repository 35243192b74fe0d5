# Built-in rooms, in a few minutes on 2 cores. Lengths are derived from the data.
data:
  workers: auto
augment:
  crop_voxels: 9000  # nearly a whole room
  jitter: 0.02
  elastic: 0.01
train:
  max_steps: 1800
  batch_size: 1
  log_every: 50
optim:
  lr: 8e-3
  weight_decay: 0.05
  schedule: polynomial
  warmup_ratio: 0.03
  clip: 5
