# Image -> mesh, with the image as the decoder's condition, at laptop size.
# It learns sooner from a mesh/latent run given as --weights.
base: latent
model:
  condition: image
train:
  max_steps: 800
optim:
  lr: 2e-3
