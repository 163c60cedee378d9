op: box_iou
doc: The overlap of each pair of boxes, as a share of their union. A box is x1, y1, x2, y2.
inputs:
  a: {shape: [M, 4], dtype: float32}
  b: {shape: [N, 4], dtype: a}
outputs:
  iou: {shape: [M, N], dtype: a}
compute: |
  width[i, j] = max(min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0]), 0)
  height[i, j] = max(min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1]), 0)
  shared[i, j] = width[i, j] * height[i, j]
  area_a[i] = (a[i, 2] - a[i, 0]) * (a[i, 3] - a[i, 1])
  area_b[j] = (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
  iou[i, j] = shared[i, j] / (area_a[i] + area_b[j] - shared[i, j])
