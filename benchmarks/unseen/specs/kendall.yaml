op: kendall
doc: Kendall's rank correlation of each pair of series.
inputs:
  x: {shape: [B, N], dtype: float32}
  z: {shape: [B, N], dtype: float32}
outputs:
  y: {shape: [B], dtype: float32}
compute: |
  y[b] = sum(1 if (x[b, i] - x[b, j]) * (z[b, i] - z[b, j]) > 0 else -1 for i in N for j in range(i)) / (N * (N - 1) / 2)
