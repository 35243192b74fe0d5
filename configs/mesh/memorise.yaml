# Learn a handful of meshes by heart, as a check that everything works. Put them in <folder>/train.
base: small
data:
  augment: false
  points: 1024
model:
  count_dropout: 1
  local: false  # proposed vertices differ from cloud to cloud, so the mesh has to come from memory alone
train:
  max_steps: 400
  batch_size: 8
  save_every: 200
optim:
  warmup_steps: 20
eval:
  mode: none
predict:
  candidates: 1
  clean: false
