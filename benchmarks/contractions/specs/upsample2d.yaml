op: upsample2d
doc: A transposed convolution that doubles an image's height and width.
inputs:
  x: {shape: [B, C, H, W], dtype: float32}
  weight: {shape: [C, O, 4, 4], dtype: x}
  bias: {shape: [O], dtype: x}
outputs:
  y: {shape: [B, O, 2 * H, 2 * W], dtype: x}
compute: |
  y[b, o, i, j] = bias[o] + sum(
      x[b, c, (i + 1 - r) // 2, (j + 1 - s) // 2] * weight[c, o, r, s]
      for c in C for r in 4 for s in 4
      if (i + 1 - r) % 2 == 0 and (j + 1 - s) % 2 == 0
      and 0 <= i + 1 - r < 2 * H and 0 <= j + 1 - s < 2 * W
  )
