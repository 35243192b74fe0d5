# A folder of your own scans, in at most 20 minutes on 2 cores. A step costs the same whatever the scenes' size.
base: default
augment:
  crop_voxels: 3500
  paste: 5
train:
  max_steps: 5000
  log_every: 100
  save_every: 500
