op: fir
doc: A causal filter with a finite response.
inputs:
  x: {shape: [B, T], dtype: float32}
  taps: {shape: [K], dtype: float32}
outputs:
  y: {shape: [B, T], dtype: float32}
compute: |
  y[b, t] = sum(taps[k] * x[b, t - k] for k in K if t - k >= 0)
