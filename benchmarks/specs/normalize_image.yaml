op: normalize_image
doc: Interleaved bytes to normalised planes, as a vision model wants them.
inputs:
  image: {shape: [N, C, H, W], dtype: uint8, format: NHWC}
  mean: {shape: [C], dtype: float32}
  std: {shape: [C], dtype: float32}
outputs:
  y: {shape: [N, C, H, W], dtype: float32, format: NCHW}
compute: |
  y[n, c, h, w] = (image[n, c, h, w] - mean[c]) / std[c]
