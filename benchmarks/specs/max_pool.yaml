op: max_pool
doc: The largest of each 2x2 block.
inputs:
  x: {shape: [N, C, 2 * H, 2 * W], dtype: float32}
outputs:
  y: {shape: [N, C, H, W], dtype: x}
compute: |
  y[n, c, h, w] = max(x[n, c, 2 * h + r, 2 * w + s] for r in range(2) for s in range(2))
