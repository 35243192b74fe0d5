# For a depth camera's raw frames: the objects stand in rooms, several kinds of camera see them, and the model learns which way is up.
base: simulated
data:
  simulate:
    room: 0.55
    surface: [table, table, table, table, table, table, floor, box, shelf, bin]
    sensors: [structured_light, structured_light, structured_light, stereo, time_of_flight]
augment: {tumble: 0.18, focus: 0.6, on_objects: 0.75, crop_voxels: 4000}
model: {finds_up: true}
loss: {up: 2}
