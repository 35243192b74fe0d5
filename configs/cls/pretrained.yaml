# The shipped model: cls/small without anything that needs `transformers`, or that ties it to one library's units.
base: small
model:
  text: {name: own}
align: {start: null, epochs: 200, max_steps: 3000, lr: 0.004} # a start from pretrained/encoder ends no better
trust: {views: 0, color: false}
optim: {name: muon}
