# Learn a handful of meshes by heart, as a check that everything works. Put them in <folder>/train.
base: small
data:
  augment: false
model:
  count_dropout: 1
  proposal_dropout: 0.5  # another cloud of the same mesh may lack a corner, which must then come from memory
train:
  max_steps: 500
  batch_size: 8
  save_every: 250
optim:
  warmup_steps: 20
eval:
  mode: none
predict:
  candidates: 1
  clean: false
