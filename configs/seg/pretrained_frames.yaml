# The shipped model: a seg/pretrained run, given as --weights, goes on with raw frames and a few real scans.
base: frames
data:
  simulate: {builtin: 0.35, classes: false, size: [0.06, 0.34], spacing: [0.028, 0.052], scenes: [2000, 20, 60], share: 0.87}
model: {voxel_size: 0.008, object_size: 0.22}
group:
  turns: 4
  min_score: 0.25  # the calibrated 0.5 suits the validation scans' boxes and cans, and loses thin and branched things
train: {max_steps: 1500, eval_every: 9}
optim: {lr: 5e-3}
