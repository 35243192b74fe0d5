# Any word, with no training: SigLIP looks at rendered views of the object, in its colours. `predict` and `eval` need no
# --weights. With --data, `train` tunes prompts on top of it; mode=linear gives a probe.
label_smoothing: 0.0
model:
  template: a photo of a {}.
  encoder: {name: views}
  text: {name: google/siglip-base-patch16-224}
prompt: {init: a photo of a, per_class: true, anchor: 50, linear: 0.5}
train: {max_steps: 30, batch_size: 256, precision: auto, log_every: 5}
optim:
  lr: 0.005
  weight_decay: 0
  groups: {backbone: {lr: 0.0002}} # of an adapter
predict: {min_probability: 0} # among any number of words, no probability is too low to be the answer
