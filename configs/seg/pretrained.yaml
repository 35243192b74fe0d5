# The shipped model: objects of any kind, from 6 to 34 cm.
base: frames
data:
  simulate: {builtin: 0.35, classes: false, size: [0.06, 0.34], spacing: [0.028, 0.052], scenes: [3500, 32, 60]}
model: {voxel_size: 0.008, object_size: 0.22}
group: {turns: 4}
train: {max_steps: 9000, batch_size: 4, eval_every: 100}
