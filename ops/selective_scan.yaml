op: selective_scan
doc: The state-space scan of Mamba.
inputs:
  x: {shape: [B, L, D], dtype: float32}
  dt: {shape: [B, L, D], dtype: x, sample: {range: [0, 0.1]}}
  a: {shape: [D, N], dtype: x, sample: {range: [-2, 0]}}
  write: {shape: [B, L, N], dtype: x}
  read: {shape: [B, L, N], dtype: x}
outputs:
  y: {shape: [B, L, D], dtype: x}
  h: {shape: [B, D, N], dtype: x, doc: The last state.}
grad: true
compute: |
  h[b, d, n] = 0
  for t in L:
      h[b, d, n] = exp(dt[b, t, d] * a[d, n]) * h[b, d, n] + dt[b, t, d] * x[b, t, d] * write[b, t, n]
      y[b, t, d] = sum(h[b, d, n] * read[b, t, n] for n in N)
examples:
  - inputs: {x: [[[1], [2]]], dt: [[[1], [1]]], a: [[0]], write: [[[3], [4]]], read: [[[1], [2]]]}
    outputs: {y: [[[3], [22]]], h: [[[11]]]}
