op: rolling_score
doc: The z-score of each value in the window that ends with it.
inputs:
  x: {shape: [B, T], dtype: float32}
outputs:
  y: {shape: [B, T - window + 1], dtype: float32}
attrs:
  window: {type: int, default: 20, minimum: 2}
locals:
  mean: {shape: [B, T - window + 1]}
  var: {shape: [B, T - window + 1]}
compute: |
  mean[b, t] = sum(x[b, t + k] for k in range(window)) / window
  var[b, t] = sum((x[b, t + k] - mean[b, t]) ** 2 for k in range(window)) / window
  y[b, t] = (x[b, t + window - 1] - mean[b, t]) / sqrt(var[b, t])
