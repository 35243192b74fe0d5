# Built-in rooms, in a few minutes on 2 cores. Lengths are derived from the data.
augment:
  crop_voxels: 4500
train:
  max_steps: 1300
  batch_size: 2
  log_every: 50
optim:
  lr: 8e-3
  weight_decay: 0.05
  schedule: polynomial
  warmup_ratio: 0.03
  clip: 5
