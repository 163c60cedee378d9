op: voxel_keys
doc: The number of the voxel that each point lies in.
inputs:
  points: {shape: [N, 3], dtype: float32}
outputs:
  key: {shape: [N], dtype: int32}
attrs:
  size: {type: float, default: 0.0625}
compute: |
  cell[n, d] = clip(int32(floor((points[n, d] + 4) / size)), 0, 127)
  key[n] = (cell[n, 0] * 128 + cell[n, 1]) * 128 + cell[n, 2]
