op: mask_iou
doc: The intersection over union of each pair of masks.
inputs:
  a: {shape: [N, P], dtype: uint8}
  b: {shape: [M, P], dtype: uint8}
outputs:
  y: {shape: [N, M], dtype: float32}
compute: |
  y[i, j] = sum(a[i, p] & b[j, p] for p in P) / sum(a[i, p] | b[j, p] for p in P)
