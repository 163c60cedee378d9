op: space_to_depth
doc: The four pixels of each 2x2 block as planes of their own.
inputs:
  x: {shape: [N, C, 2 * H, 2 * W], dtype: float32}
outputs:
  y: {shape: [N, 4 * C, H, W], dtype: x}
compute: |
  y[n, c, h, w] = x[n, c // 4, 2 * h + c // 2 % 2, 2 * w + c % 2]
