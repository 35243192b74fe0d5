# A folder of your own scans, in at most 20 minutes on 2 cores. Steps and crops are fixed, so more data takes no longer.
base: default
augment:
  crop_voxels: 3500
  paste: 5
train:
  max_steps: 5000
  log_every: 100
  save_every: 500
