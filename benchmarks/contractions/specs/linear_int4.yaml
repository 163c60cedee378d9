op: linear_int4
doc: A linear layer with two weights to a byte, and a scale for each 128.
inputs:
  x: {shape: [M, K], dtype: float32}
  weight: {shape: [N, K // 2], dtype: uint8}
  scale: {shape: [N, K // 128], dtype: x}
outputs:
  y: {shape: [M, N], dtype: x}
requires: [K % 128 == 0]
compute: |
  w[n, k] = ((weight[n, k // 2] >> 4 * (k % 2) & 15) - 8) * scale[n, k // 128]
  y[m, n] = sum(x[m, k] * w[n, k] for k in K)
locals:
  w: {shape: [N, K]}
