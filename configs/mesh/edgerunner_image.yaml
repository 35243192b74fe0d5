# The published size, with a frozen image tower as the decoder's condition.
base: edgerunner
data:
  image_size: 224
model:
  condition: image
  encoder:
    tower: laion/CLIP-ViT-H-14-laion2B-s32B-b79K
    latents: 256
