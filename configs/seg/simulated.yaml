# Scenes composed from folders of meshes, with or without labelled scans beside them. Without --data: built-in things.
base: small
data:
  simulate: {enabled: true}
augment: {attached: false, paste_onto: 0.35}
train: {max_steps: 8000}
