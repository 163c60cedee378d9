op: three_interpolate
doc: Features of a point from those of its three nearest neighbours.
inputs:
  features: {shape: [M, C], dtype: float32}
  index: {shape: [N, 3], dtype: int64}
  weight: {shape: [N, 3], dtype: float32}
outputs:
  y: {shape: [N, C], dtype: float32}
compute: |
  y[n, c] = sum(weight[n, k] * features[index[n, k], c] for k in range(3))
