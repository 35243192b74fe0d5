# EdgeRunner's diffusion from an image to the latent. Needs a mesh/edgerunner run as --weights.
base: edgerunner
data:
  image_size: 224
  max_faces: 8000
  augmentation: {shrink: 0, decimate: 0, jitter_share: 0}
model:
  condition: flow
  encoder:
    tower: laion/CLIP-ViT-H-14-laion2B-s32B-b79K
  flow:
    kind: diffusion
    width: 1024
    depth: 24
    heads: 16
    draws: 1
train:
  epochs: 300
  batch_size: 8
optim:
  weight_decay: 0.1
  warmup_ratio: 0.01
eval:
  mode: none
predict:
  flow_steps: 100
  guidance: 7.5
