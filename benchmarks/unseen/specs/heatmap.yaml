op: heatmap
doc: The target of a keypoint detector, with a Gaussian at each object.
inputs:
  centres: {shape: [K, 2], dtype: float32}
  sigma: {shape: [K], dtype: float32}
outputs:
  y: {shape: [size, size], dtype: float32}
attrs:
  size: {type: int, default: 128, minimum: 1}
compute: |
  y[i, j] = max(exp(-((j - centres[k, 0]) ** 2 + (i - centres[k, 1]) ** 2) / (2 * sigma[k] ** 2)) for k in K)
