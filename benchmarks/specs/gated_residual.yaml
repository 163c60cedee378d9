op: gated_residual
doc: The end of a squeeze-and-excitation block.
inputs:
  x: {shape: [N, C, H, W], dtype: float32}
  gate: {shape: [N, C], dtype: x}
  skip: {shape: [N, C, H, W], dtype: x}
outputs:
  y: {shape: [N, C, H, W], dtype: x}
compute: |
  y[n, c, h, w] = max(x[n, c, h, w] * sigmoid(gate[n, c]) + skip[n, c, h, w], 0)
