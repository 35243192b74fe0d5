# Furnished rooms, composed from class folders of meshes at true size and scanned. Without --data: built-in furniture.
base: small
data:
  simulate:
    enabled: true
    kind: rooms
    devices: [headset, headset, headset, headset, walk, walk, view, view, lidar]
    builtin: 0.4
    stretch: 0.2
    spacing: [0.029, 0.038]
    noise: 0.004
    scenes: [900, 12, 40]
augment:
  crop_voxels: 5500
  jitter: 0.025
  elastic: 0.012
  attached: false
  paste: 0
  paste_onto: 0
  cut: 0.2
  focus: 0.6
  on_objects: 0.92
  color_drop: 0.3
  tumble: 0.3  # with 0.15 or less, the network says that every scan is upright
tile: {points: 200000}  # a large room
superpoints: {source: cloud, thin: 0.75, color_weight: 0.5}
model: {voxel_size: 0.05, object_size: 1.3, finds_up: true}
loss: {up: 3}
group: {turns: 4, min_points: 40}
train: {max_steps: 8000, eval_every: 4}
optim: {lr: 6e-3}
