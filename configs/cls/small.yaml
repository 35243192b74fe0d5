# A folder of your objects, in minutes: align the shipped encoder with your class names, tune prompts, calibrate.
model:
  points: 512
  template: a model of a {}.
  encoder: {width: 24, groups: 128, radius: 0.2, normals: true, height: true, dropout: 0.1}
  text: {name: sentence-transformers/all-MiniLM-L6-v2, fallback: true, width: 64}
align: {start: pretrained/encoder, epochs: 60, max_steps: 800, lr: 0.002} # the cap bounds the time for a large folder
prompt: {init: a model of a, per_class: true}
data:
  augment: {scale: 0.25, scans: 0.4}
train: {epochs: 4, batch_size: 32, precision: auto}
optim: {lr: 0.001, weight_decay: 0.1, warmup_ratio: 0.05}
eval: {votes: 8}
trust: {views: 2}
