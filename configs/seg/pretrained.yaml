# On the way to the shipped model: a seg/simulated run, given as --weights, gets floors, bins and built-in things.
base: simulated
data:
  simulate: {surface: [table, table, floor, bin], builtin: 0.4, classes: false, scenes: [700, 24, 60]}
model: {voxel_size: 0.008, object_size: 0.22}
group: {turns: 4}
train: {max_steps: 2500, eval_every: 9}
optim: {lr: 5e-3}
