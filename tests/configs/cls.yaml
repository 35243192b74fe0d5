# Both stages in about a second, with a run folder that is small enough to commit.
model:
  points: 32
  embedding: 8
  encoder: {width: 3, depth: 1, groups: 8, neighbours: 4, radius: 0.5, stages: 1, norm: layer}
  text: {width: 4, depth: 1, merges: 32, positions: 24}
align: {epochs: 2}
prompt: {tokens: 2, per_class: true, cached_views: 2}
data:
  builtin_classes: [chair, lamp, mug, table, tree]
  builtin_count: 5
train: {epochs: 3, batch_size: 4, log_every: 2, save_every: 5}
optim: {lr: 0.01}
trust: {calibrate: false}
predict: {min_probability: 0}
log: {copy_source: false}
