op: linear_gelu
doc: The first half of a transformer's feed-forward block.
inputs:
  x: {shape: [M, K], dtype: float32}
  weight: {shape: [N, K], dtype: x}
  bias: {shape: [N], dtype: x}
outputs:
  y: {shape: [M, N], dtype: x}
compute: |
  h[m, n] = sum(x[m, k] * weight[n, k] for k in K) + bias[n]
  y[m, n] = 0.5 * h[m, n] * (1 + erf(h[m, n] * sqrt(0.5)))
