# PPT's recipe on ULIP's PointBERT. Needs --weights (ULIP, or the 2023 ULIP-2) and model.text.vocabulary.
model:
  points: 1024
  embedding: 512
  template: a point cloud model of {}.
  encoder: {name: pointbert, width: 384, depth: 12, groups: 512, neighbours: 32, patch_width: 256, dropout: 0.1}
  text: {name: own, width: 512, depth: 12, positions: 77, merges: 48894}
prompt: {tokens: 32, position: middle}
label_smoothing: 0.2
data:
  workers: 4
  augment: {scale: 0.5, shift: 0.2, jitter: 0, turn: none, mirror: false}
train: {epochs: 250, batch_size: 120, precision: auto}
optim: {lr: 0.003, betas: [0.9, 0.98], weight_decay: 0.1, clip: 0, warmup_epochs: 1, start_lr: 1e-6, min_lr: 1e-5}
trust: {calibrate: false}
predict: {min_probability: 0}
