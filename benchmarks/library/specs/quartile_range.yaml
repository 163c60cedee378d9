op: quartile_range
inputs:
  x: {shape: [M, N], dtype: float32}
outputs:
  y: {shape: [M], dtype: x}
compute: |
  y[i] = sorted(x[i, k] for k in N)[3 * N // 4] - sorted(x[i, k] for k in N)[N // 4]
