op: conv
doc: A convolution of images, with zeros around them. It has `C // Cg` groups of channels.
inputs:
  x: {shape: [B, C, H, W], dtype: float32, format: [NCHW, NHWC, NC1HWC0]}
  weight: {shape: [O, Cg, R, S], dtype: x}
  bias: {shape: [O], dtype: x, optional: true, default: 0}
outputs:
  y:
    shape:
      - B
      - O
      - (H + 2 * padding[0] - dilation[0] * (R - 1) - 1) // stride[0] + 1
      - (W + 2 * padding[1] - dilation[1] * (S - 1) - 1) // stride[1] + 1
    dtype: x
    format: [NCHW, NHWC, NC1HWC0]
attrs:
  stride: {type: list_int, length: 2, default: [1, 1], minimum: 1}
  padding: {type: list_int, length: 2, default: [0, 0], minimum: 0}
  dilation: {type: list_int, length: 2, default: [1, 1], minimum: 1}
requires: [Cg > 0, C > 0, C % Cg == 0, O % (C // Cg) == 0]
grad: true
compute: |
  def row(i, r):
      return i * stride[0] + r * dilation[0] - padding[0]

  def column(j, s):
      return j * stride[1] + s * dilation[1] - padding[1]

  y[b, o, i, j] = bias[o] + sum(
      x[b, o // (O // (C // Cg)) * Cg + c, row(i, r), column(j, s)] * weight[o, c, r, s]
      for c in Cg for r in R for s in S
      if 0 <= row(i, r) < H and 0 <= column(j, s) < W
  )
examples:
  - inputs: {x: [[[[1, 2], [3, 4]]]], weight: [[[[1, 1], [1, 1]]]]}
    attrs: {padding: [0, 1]}
    outputs: {y: [[[[4, 10, 6]]]]}
