# EdgeRunner's published size and recipe: about 0.7 billion parameters, for 64 GPUs with 80 GB each.
tokenizer:
  bins: 512
data:
  max_faces: 4000
  points: 8192
  workers: 4
  augmentation:
    shrink: 0.2105  # half-extent 0.75 to 0.95
    stretch: 0
    mirror: 0
    turn: 30
    decimate: 0.5
    jitter: 0.01
    jitter_share: 0.5
    jitter_varies: false
    no_normals: 0
    sparse: 0
model:
  decoder: token
  width: 1536
  depth: 24
  heads: 16
  dropout: 0.1
  positions: learned
  max_positions: 43019
  count_dropout: 0.2
  count_edges: [1000, 2000, 4000, 8000]
  checkpointing: true
  encoder:
    kind: vecset
    points: 8192
    normals: false
    width: 1024
    heads: 16
    latents: 2048
    latent_width: 64
loss:
  kl: 4e-8  # 1e-8 on the sum over a GPU's 4 meshes
train:
  epochs: 100
  batch_size: 4
  precision: bf16
  shard: true
  save_every: 500
  eval_every: 1
optim:
  lr: 1e-5
  min_lr: 1e-6
  weight_decay: 0.01
  decay_all: true
  betas: [0.9, 0.95]
  clip: 1
eval:
  training_limit: 256
  pictures: 1
predict:
  max_faces: 4000
  candidates: 1
  greedy: false
  temperature: 1
  top_k: 10
