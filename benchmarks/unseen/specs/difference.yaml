op: difference
doc: The difference function of the YIN pitch tracker.
inputs:
  frames: {shape: [B, T], dtype: float32}
outputs:
  y: {shape: [B, lags], dtype: float32}
attrs:
  lags: {type: int, default: 256, minimum: 1}
compute: |
  y[b, lag] = sum((frames[b, t] - frames[b, t + lag]) ** 2 for t in range(T - lags))
