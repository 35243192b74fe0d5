# The token-level baseline of mesh/small: the same width and depth, and the same training time.
base: small
data:
  points: 2048
model:
  decoder: token
  encoder:
    points: 512
    latents: 16
train:
  max_steps: 620  # a step takes twice as long
predict:
  temperature: 1.0
