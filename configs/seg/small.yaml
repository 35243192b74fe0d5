# A folder of your own scans, in at most 20 minutes on 2 cores. The number of steps and their size are fixed.
base: default
augment:
  crop_voxels: 3500
  jitter: 0.04
  elastic: 0.02
  paste: 3  # a few scans then show many more ways for objects to touch
  attached: null
  thin_out: 0.3
  focus: 0.75
  cut: 0.8
train:
  max_steps: 5500
  batch_size: 2
  log_every: 100
  save_every: 500
tile: {points: 100000}  # each query looks at its whole tile
optim: {name: muon}
