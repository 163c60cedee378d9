op: roi_align
doc: RoIAlign. Each cell of each box is the mean of bilinear samples, with pixel centres at halves.
inputs:
  x: {shape: [B, C, H, W], dtype: float32}
  boxes: {shape: [R, 4], dtype: x, sample: {range: [0, W]}, doc: "Left, top, right and bottom."}
  image: {shape: [R], dtype: int64, sample: {range: [0, B]}}
outputs:
  y: {shape: [R, C, size, size], dtype: x}
attrs:
  size: {type: int, default: 7, minimum: 1}
  samples: {type: int, default: 2, minimum: 1, doc: Along each side of a cell.}
  scale: {type: float, default: 1, doc: From the boxes' units to pixels.}
requires: [H >= 1, W >= 1]
grad: true
compute: |
  def between(low, high, share):
      return low + (high - low) * share

  def place(r, side, cell, k):
      return between(boxes[r, side], boxes[r, side + 2], (cell + (k + 0.5) / samples) / size) * scale - 0.5

  def bilinear(b, c, down, across):
      v, u = clip(down, 0, H - 1), clip(across, 0, W - 1)
      i, j = clip(int32(v), 0, H - 1), clip(int32(u), 0, W - 1)
      below, right = min(i + 1, H - 1), min(j + 1, W - 1)
      top = between(x[b, c, i, j], x[b, c, i, right], u - j)
      bottom = between(x[b, c, below, j], x[b, c, below, right], u - j)
      return between(top, bottom, v - i) if -1 <= down <= H and -1 <= across <= W else 0

  y[r, c, p, q] = mean(
      bilinear(image[r], c, place(r, 1, p, k), place(r, 0, q, l)) for k in samples for l in samples
  )
examples:
  - inputs: {x: [[[[1, 2], [3, 4]]]], boxes: [[0, 0, 2, 2], [1, 0, 2, 1]], image: [0, 0]}
    attrs: {size: 1, samples: 1}
    outputs: {y: [[[[2.5]]], [[[2]]]]}
