op: plane_residual
doc: Each point's distance from the plane of its match.
inputs:
  points: {shape: [N, 3], dtype: float32}
  target: {shape: [M, 3], dtype: float32}
  normals: {shape: [M, 3], dtype: float32}
  match: {shape: [N], dtype: int64}
outputs:
  y: {shape: [N], dtype: float32}
compute: |
  y[n] = sum((points[n, d] - target[match[n], d]) * normals[match[n], d] for d in range(3))
