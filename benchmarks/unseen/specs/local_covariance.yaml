op: local_covariance
doc: The covariance of each group of points.
inputs:
  groups: {shape: [N, K, 3], dtype: float32}
outputs:
  y: {shape: [N, 3, 3], dtype: float32}
compute: |
  centre[n, d] = sum(groups[n, k, d] for k in K) / K
  y[n, a, b] = sum((groups[n, k, a] - centre[n, a]) * (groups[n, k, b] - centre[n, b]) for k in K) / K
