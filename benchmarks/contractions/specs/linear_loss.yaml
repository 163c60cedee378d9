op: linear_loss
doc: The cross-entropy of a language model's last layer.
inputs:
  x: {shape: [M, K], dtype: float32}
  weight: {shape: [V, K], dtype: x}
  target: {shape: [M], dtype: int64, sample: {range: [0, V]}}
outputs:
  loss: {shape: [M], dtype: x}
compute: |
  z[m, v] = sum(x[m, k] * weight[v, k] for k in K)
  peak[m] = max(z[m, v] for v in V)
  loss[m] = peak[m] + log(sum(exp(z[m, v] - peak[m]) for v in V)) - z[m, target[m]]
