# SSTNet as published on ScanNet v2. Its released checkpoint loads into this model.
data:
  split: val
  workers: 8
  unlabelled_objects: true
augment: {crop_points: 250000, crop_box: 10.24, scale: 0, jitter: 0.1, elastic: 0, color_shift: 0.05, color_drop: 0}
superpoints: {thin: 0, threshold: 0.01, min_points: 20, max_points: null, color_weight: 0}
model:
  decoder: tree
  calibrated: false
  voxel_size: 0.02
  object_size: 1  # the network works in metres
  coordinates: xyz
  normals: false
  widths: [32, 64, 96, 128, 160]
  blocks: 2
  embedding: 0
  relative: false
  split_widths: [256, 512, 512]
  with_refine: true  # the checkpoint has these weights, but the recipe neither trains nor uses them
  refine_width: 128
  score_grid: 14
  drop_odd_slab: true
  heads_by_point: true
  fusion_epochs: 128
  score_epochs: 160
group:
  linkage: average
  class_weight: 1
  thresholds: [0.5]
  by_vote: true
  lone_superpoints: false
  refine: false
  min_proposal: 50
  min_points: 101
  min_score: 0
  turns: 1
loss: {dice_smoothing: 1e-5, refine: 0, score_ramp: [0.25, 0.75]}
tile: {points: 1000000}
train: {epochs: 512, batch_size: 4, eval_every: 8, save_every: 1000, keep_best: false}  # val is the split reported
optim:
  lr: 1e-3
  weight_decay: 1e-4
  decay_all: true
  betas: [0.9, 0.999]
  schedule: polynomial
  power: 0.9
  by_epoch: true
  clip: 0
log: {tensorboard: true}
eval: {min_points: 100}  # ScanNet's rule
