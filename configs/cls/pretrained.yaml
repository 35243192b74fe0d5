# The shipped model: cls/small without anything that needs `transformers`, or that ties it to one library's units.
base: small
model:
  text: {name: own}
align: {max_steps: 1200, lr: 0.002}
trust: {views: 0, color: false}
optim: {name: muon}
