# The ScanNet recipe on S3DIS, tested on area 5. SSTNet publishes no S3DIS recipe, and S3DIS has no meshes.
base: scannet
data: {split: test}
superpoints: {thin: 1, threshold: 0.1, min_points: 20, max_points: 400, color_weight: 0.5}
model: {drop_odd_slab: false}
train: {keep_best: true}
tile: {margin: 1.5}
