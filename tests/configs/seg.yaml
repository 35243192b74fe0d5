# A tiny model on tiny rooms: all three stages in a second or two.
data: {rooms: [12, 2, 2], room_points: 1500}
augment: {paste: 1}
model: {widths: [2, 2], embedding: 2, split_widths: [8], refine_width: 4, score_grid: 4, backend: torch,
  decoder: tree, with_refine: true, calibrated: false}
group: {min_proposal: 3, min_points: 3, min_score: 0, turns: 1}
train: {max_steps: 12, batch_size: 2, log_every: 1, save_every: 4, eval_every: 1}
optim: {lr: 1e-2, schedule: polynomial}
eval: {min_points: 10, samples: 0}
log: {copy_source: false}
