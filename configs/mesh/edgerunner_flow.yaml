# The published size of the image-to-latent transformer. Needs a mesh/edgerunner run as --weights.
base: edgerunner
data:
  image_size: 224
model:
  condition: flow
  encoder:
    tower: laion/CLIP-ViT-H-14-laion2B-s32B-b79K
  flow:
    width: 1024
    depth: 24
    heads: 16
    draws: 1
optim:
  lr: 1e-4
  min_lr: 1e-5
  warmup_steps: 1000
predict:
  flow_steps: 50
  guidance: 5
