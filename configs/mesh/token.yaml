# The token-level baseline of mesh/small: the same width and depth, and at least its training time.
base: small
data:
  points: 2048
model:
  decoder: token
  encoder:
    points: 512
    latents: 16
train:
  max_steps: 850  # a step takes twice as long
predict:
  temperature: 1.0
