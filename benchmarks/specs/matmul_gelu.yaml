op: matmul_gelu
doc: A dense layer with its bias and the exact GELU.
inputs:
  x: {shape: [M, K], dtype: float32}
  weight: {shape: [K, N], dtype: x}
  bias: {shape: [N], dtype: x}
outputs:
  y: {shape: [M, N], dtype: x}
compute: |
  z[i, j] = sum(x[i, k] * weight[k, j] for k in K) + bias[j]
  y[i, j] = 0.5 * z[i, j] * (1 + erf(z[i, j] * sqrt(0.5)))
