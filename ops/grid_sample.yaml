op: grid_sample
doc: Bilinear sampling with zero padding, at points from -1 to 1.
inputs:
  x: {shape: [B, C, H, W], dtype: float32}
  grid: {shape: [B, P, Q, 2], dtype: x, sample: {range: [-1.1, 1.1]}}
outputs:
  y: {shape: [B, C, P, Q], dtype: x}
grad: true
compute: |
  def pixel(b, c, i, j):
      return x[b, c, i, j] if 0 <= i < H and 0 <= j < W else 0

  def between(low, high, share):
      return low + (high - low) * share

  def bilinear(b, c, v, u):
      i, j = int64(floor(v)), int64(floor(u))
      top = between(pixel(b, c, i, j), pixel(b, c, i, j + 1), u - j)
      bottom = between(pixel(b, c, i + 1, j), pixel(b, c, i + 1, j + 1), u - j)
      return between(top, bottom, v - i)

  y[b, c, p, q] = bilinear(b, c, ((grid[b, p, q, 1] + 1) * H - 1) / 2, ((grid[b, p, q, 0] + 1) * W - 1) / 2)
examples:
  - inputs: {x: [[[[1, 2], [3, 4]]]], grid: [[[[0, 0], [-1, -1]]]]}
    outputs: {y: [[[[2.5, 0.25]]]]}
