# A folder of your objects, in about 25 CPU-minutes: align an encoder with your class names, tune prompts, calibrate.
model:
  points: 512
  template: a model of a {}.
  encoder: {width: 24, groups: 128, radius: 0.2, normals: true, height: true, dropout: 0.1}
  text: {name: sentence-transformers/all-MiniLM-L6-v2, fallback: true, width: 64}
align: {epochs: 200, max_steps: 5600, lr: 0.002} # the cap keeps a large folder within the time
prompt: {init: a model of a, per_class: true}
data:
  augment: {scale: 0.25, scans: 0.4}
train: {epochs: 4, batch_size: 32, precision: auto}
optim: {lr: 0.001, weight_decay: 0.1, warmup_ratio: 0.05}
eval: {votes: 8}
trust: {views: 3}
