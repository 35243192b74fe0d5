# A point model that decodes from its latent alone, at laptop size. mesh/flow builds on it.
tokenizer:
  bins: 64  # with no surface to lean on, every coordinate has to be learned
data:
  points: 1024
  shapes: 40000
  max_faces: 400
  augment: false  # a small model learns one pose far sooner than eight
model:
  local: false
  width: 128
  depth: 3
  head_width: 32
  outline_bins: 12
  count_dropout: 0.8
  encoder:
    latents: 4
    noise: 0.1
loss:
  outline: 20
  kl: 1e-4
train:
  max_steps: 2400
  batch_size: 10
  precision: auto
  log_every: 50
optim:
  lr: 3e-3
  warmup_steps: 50
  schedule: polynomial
  power: 0.8
predict:
  max_faces: 600
  temperature: 0.5
