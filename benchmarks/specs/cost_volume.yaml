op: cost_volume
doc: How well the features of a stereo pair match, for each of nine shifts along a row.
inputs:
  left: {shape: [N, C, H, W], dtype: float32}
  right: {shape: [N, C, H, W + 8], dtype: left}
outputs:
  y: {shape: [N, 9, H, W], dtype: left}
compute: |
  y[n, d, h, w] = sum(left[n, c, h, w] * right[n, c, h, w + d] for c in C) / C
