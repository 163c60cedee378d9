op: upsample1d
doc: A transposed convolution over time, as in a vocoder.
inputs:
  x: {shape: [B, C, L], dtype: float32}
  weight: {shape: [C, O, R], dtype: x}
  bias: {shape: [O], dtype: x}
outputs:
  y: {shape: [B, O, (L - 1) * stride - 2 * padding + R], dtype: x}
attrs:
  stride: {type: int, default: 2, minimum: 1}
  padding: {type: int, default: 0, minimum: 0}
compute: |
  y[b, o, t] = bias[o] + sum(
      x[b, c, (t + padding - r) // stride] * weight[c, o, r]
      for c in C for r in R
      if (t + padding - r) % stride == 0 and 0 <= (t + padding - r) // stride < L
  )
