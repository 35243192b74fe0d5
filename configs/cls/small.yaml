# A folder of your objects, in under 20 minutes on 2 cores: align an encoder with your class names, then tune prompts.
model:
  points: 512
  encoder: {width: 32, groups: 128, radius: 0.2, normals: true, height: true, dropout: 0.1}
  text: {name: sentence-transformers/all-MiniLM-L6-v2, fallback: true, width: 64}
align: {epochs: 150, lr: 0.002}
prompt: {tokens: 4, per_class: true}
train: {epochs: 4, batch_size: 32, precision: auto}
optim: {lr: 0.002, weight_decay: 0.05, warmup_ratio: 0.05}
eval: {votes: 8}
