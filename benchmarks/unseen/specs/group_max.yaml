op: group_max
doc: The largest of each feature among a point's neighbours, less its own.
inputs:
  features: {shape: [N, C], dtype: float32}
  index: {shape: [N, K], dtype: int64}
outputs:
  y: {shape: [N, C], dtype: float32}
compute: |
  y[n, c] = max(features[index[n, k], c] - features[n, c] for k in K)
