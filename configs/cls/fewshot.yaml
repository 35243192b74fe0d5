# Prompts for new classes from a few objects each, on the shipped encoder or on --weights.
label_smoothing: 0.0
align: {start: pretrained/encoder, epochs: 0}
prompt: {init: a 3d model of a, per_class: true, anchor: 50, scale: 50, cached_views: 16}
data: {shots: 4}
train: {max_steps: 20, batch_size: 256, precision: auto, log_every: 2}
optim:
  lr: 0.005
  weight_decay: 0
  groups: {backbone: {lr: 0.0002}} # of an adapter
eval: {mode: none, votes: 8} # choosing the best step would take labels beyond the shots
trust: {calibrate: false} # and so would calibration
predict: {min_probability: 0}
