op: conv3d
doc: A convolution of volumes, with a kernel of 3 by 3 by 3.
inputs:
  x: {shape: [B, C, D, H, W], dtype: float32}
  weight: {shape: [O, C, 3, 3, 3], dtype: x}
  bias: {shape: [O], dtype: x}
outputs:
  y: {shape: [B, O, D, H, W], dtype: x}
compute: |
  y[b, o, d, i, j] = bias[o] + sum(
      x[b, c, d + q - 1, i + r - 1, j + s - 1] * weight[o, c, q, r, s]
      for c in C for q in 3 for r in 3 for s in 3
      if 1 <= d + q <= D and 1 <= i + r <= H and 1 <= j + s <= W
  )
