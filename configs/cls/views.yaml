# An encoder for classes that it has no labels for: aligned with SigLIP's text tower and with SigLIP's embeddings of
# rendered views, unlabelled/ included. Use the run as --weights for zero-shot prediction or few-shot tuning.
base: small
task: align
model:
  points: 256
  template: a 3d model of a {}
  encoder: {width: 32, groups: 64, radius: 0.25}
  text: {name: google/siglip-base-patch16-224, fallback: false}
align: {start: null, views: 1, view_size: 128, name_weight: 0.3}
train: {epochs: 60, batch_size: 64}
optim: {lr: 0.003, weight_decay: 0.05}
data:
  augment: {scale: 0.2, scans: 0}
trust: {calibrate: false, views: 0}
predict: {min_probability: 0}
