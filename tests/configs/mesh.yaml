# A tiny model on a few built-in shapes: it trains in about a second.
tokenizer: {bins: 32}
data: {shapes: 14, points: 128, image_size: 16}
model:
  width: 8
  depth: 1
  heads: 1
  head_width: 4
  dropout: 0.1
  encoder: {points: 16, width: 4, heads: 1, latents: 2, latent_width: 2}
  flow: {width: 8, depth: 1, heads: 1, draws: 2}
train: {max_steps: 12, batch_size: 2, log_every: 2, save_every: 4}
optim: {lr: 1e-2}
eval: {pictures: 0}
predict: {candidates: 2, max_faces: 40, flow_steps: 2}
log: {copy_source: false}
