# Partial scan -> the whole solid, from simulated scans of your meshes: about one CPU-hour, whatever the folder's size.
# With --weights pretrained and train.max_steps=300, it adapts the shipped network to your objects in minutes.
task: complete
data:
  workers: auto
  max_faces: 2000  # the grid shows no finer detail, and scanning gets slower
  oversize: decimate
  augmentation:
    stretch: 0.25
train:
  max_steps: 7000
  batch_size: 8
  precision: auto  # bf16 takes a third off the network's time on a processor that has it
  save_every: 125
optim:
  name: muon
  lr: 4e-3
  weight_decay: 0.05
  warmup_steps: 40
  schedule: polynomial
  power: 1.0
eval:
  training_limit: 96
