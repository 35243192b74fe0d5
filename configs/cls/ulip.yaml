# What all of PPT's recipes share, on ULIP's PointBERT. Needs --weights (the 2023 ULIP-2) and model.text.vocabulary.
model:
  points: 1024
  embedding: 512
  normalize: false
  template: a point cloud model of {}.
  encoder: {name: pointbert, width: 384, depth: 12, groups: 512, neighbours: 32, patch_width: 256, dropout: 0.1}
  text: {name: own, width: 512, depth: 12, positions: 77, merges: 48894}
prompt: {tokens: 32, position: middle, training_mode: true, fresh_adapter: true, cached_views: 0}
label_smoothing: 0.2
data:
  workers: 4
  val_share: 0 # every training object is trained on, and the last epoch's weights are the result
  augment: {scale: 0.5, stretch: uniform, shift: 0.2, jitter: 0, turn: none, mirror: false}
train: {epochs: 250, batch_size: 120, eval_every: 1, precision: fp32, tf32: false}
optim:
  lr: 0.003
  betas: [0.9, 0.98]
  weight_decay: 0.1
  decay_all: true
  clip: 0
  warmup_epochs: 1
  warmup_to_peak: true
  start_lr: 1e-6
  min_lr: 1e-5
eval: {watch_test: true}
trust: {calibrate: false}
predict: {min_probability: 0}
