# A linear probe on the frozen encoder's features, to compare with cls/fewshot.
base: fewshot
mode: linear
train: {max_steps: 100, log_every: 20}
optim: {lr: 0.003}
