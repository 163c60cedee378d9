op: conv1d
doc: A dilated convolution over time that keeps the length, as in a vocoder.
inputs:
  x: {shape: [B, C, L], dtype: float32}
  weight: {shape: [O, C, R], dtype: x}
  bias: {shape: [O], dtype: x}
outputs:
  y: {shape: [B, O, L], dtype: x}
attrs:
  dilation: {type: int, default: 1, minimum: 1}
compute: |
  y[b, o, t] = bias[o] + sum(
      x[b, c, t + (r - R // 2) * dilation] * weight[o, c, r]
      for c in C for r in R if 0 <= t + (r - R // 2) * dilation < L
  )
