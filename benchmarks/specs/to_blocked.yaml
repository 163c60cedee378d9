op: to_blocked
doc: Planes to blocks of 16 channels.
inputs:
  x: {shape: [N, C, H, W], dtype: float32, format: NCHW}
outputs:
  y: {shape: [N, C, H, W], dtype: x, format: NC1HWC0}
compute: |
  y[n, c, h, w] = x[n, c, h, w]
