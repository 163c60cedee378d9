op: compress
doc: A compressor with a ratio of 4 above -20 dB.
inputs:
  x: {shape: [B, T], dtype: float32}
outputs:
  y: {shape: [B, T], dtype: float32}
compute: |
  level[b, t] = 20 / log(10) * log(abs(x[b, t]) + 1e-6)
  y[b, t] = x[b, t] * 10 ** (-0.75 * max(level[b, t] + 20, 0) / 20)
