op: edit_distance
inputs:
  x: {shape: [B, N], dtype: int32}
  y: {shape: [B, M], dtype: x}
outputs:
  distance: {shape: [B], dtype: x}
locals:
  d: {shape: [B, N + 1, M + 1]}
compute: |
  d[b, i, j] = int32(i + j) if i == 0 or j == 0 else min(
      d[b, i - 1, j] + 1, d[b, i, j - 1] + 1, d[b, i - 1, j - 1] + (x[b, i - 1] != y[b, j - 1])
  )
  distance[b] = d[b, N, M]
