# Point cloud -> mesh on a folder of your own meshes: under 20 minutes on 2 cores, whatever the folder's size.
tokenizer:
  bins: 256
data:
  workers: auto
  max_faces: 800
model:
  width: 128
  depth: 3
  heads: 4
train:
  max_steps: 1600
  batch_size: 4
  save_every: 100
optim:
  lr: 3e-3
  warmup_steps: 50
