op: linear_int8
doc: The exact product of a quantised linear layer.
inputs:
  x: {shape: [M, K], dtype: int8}
  weight: {shape: [N, K], dtype: int8}
outputs:
  y: {shape: [M, N], dtype: int32}
compute: |
  y[m, n] = sum(x[m, k] * weight[n, k] for k in K)
