op: giou_loss
doc: One less the generalised intersection over union of pairs of boxes.
inputs:
  a: {shape: [N, 4], dtype: float32}
  b: {shape: [N, 4], dtype: float32}
outputs:
  loss: {shape: [N], dtype: float32}
compute: |
  w[n] = max(min(a[n, 2], b[n, 2]) - max(a[n, 0], b[n, 0]), 0)
  h[n] = max(min(a[n, 3], b[n, 3]) - max(a[n, 1], b[n, 1]), 0)
  union[n] = (a[n, 2] - a[n, 0]) * (a[n, 3] - a[n, 1]) + (b[n, 2] - b[n, 0]) * (b[n, 3] - b[n, 1]) - w[n] * h[n]
  hull[n] = (max(a[n, 2], b[n, 2]) - min(a[n, 0], b[n, 0])) * (max(a[n, 3], b[n, 3]) - min(a[n, 1], b[n, 1]))
  loss[n] = 1 - w[n] * h[n] / union[n] + (hull[n] - union[n]) / hull[n]
