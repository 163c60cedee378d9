op: median_filter
doc: The median of each pixel's 3 by 3 neighbours. The image's edges are repeated.
inputs:
  x: {shape: [..., H, W], dtype: [float32, uint8]}
outputs:
  y: {shape: [..., H, W], dtype: x}
grad: true
compute: |
  y[..., i, j] = sorted(
      x[..., clip(i + p, 0, H - 1), clip(j + q, 0, W - 1)] for p in range(-1, 2) for q in range(-1, 2)
  )[4]
examples:
  - inputs: {x: [[1, 1, 1], [1, 9, 2], [2, 2, 2]]}
    outputs: {y: [[1, 1, 1], [1, 2, 2], [2, 2, 2]]}
