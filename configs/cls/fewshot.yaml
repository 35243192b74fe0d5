# Prompts for new classes from a few objects each, on --weights from an earlier run (best from cls/views).
label_smoothing: 0.0
prompt: {init: a 3d model of a, per_class: true, anchor: 50, scale: 30, cached_views: 16}
data: {shots: 4}
train: {max_steps: 14, batch_size: 256, precision: auto, log_every: 2}
optim:
  lr: 0.005
  weight_decay: 0
  groups: {backbone: {lr: 0.0002}} # of an adapter
eval: {mode: none, votes: 8} # choosing the best step would take labels beyond the shots
for_new_runs: # a run that the first release began resumes without these
  prompt: {scale: 50, linear: 2}
  train: {max_steps: 30}
