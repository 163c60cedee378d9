op: response_norm
doc: Local response normalisation over five neighbouring channels.
inputs:
  x: {shape: [N, C, H, W], dtype: float32}
outputs:
  y: {shape: [N, C, H, W], dtype: x}
compute: |
  y[n, c, h, w] = x[n, c, h, w] / (2 + 0.1 * sum(
      x[n, k, h, w] ** 2 for k in range(max(c - 2, 0), min(c + 3, C)))) ** 0.75
