# Image -> latent -> mesh, at laptop size. Needs a mesh/latent run as --weights.
base: latent
model:
  condition: flow
  flow:
    width: 96
    depth: 2
train:
  max_steps: 800
  batch_size: 16
optim:
  lr: 2e-3
