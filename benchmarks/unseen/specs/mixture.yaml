op: mixture
doc: The log density of a Gaussian mixture with diagonal covariances.
inputs:
  x: {shape: [N, D], dtype: float32}
  mean: {shape: [K, D], dtype: float32}
  var: {shape: [K, D], dtype: float32}
  weight: {shape: [K], dtype: float32}
outputs:
  y: {shape: [N], dtype: float32}
compute: |
  each[n, k] = log(weight[k]) - 0.5 * sum((x[n, d] - mean[k, d]) ** 2 / var[k, d] + log(2 * pi * var[k, d]) for d in D)
  top[n] = max(each[n, k] for k in K)
  y[n] = top[n] + log(sum(exp(each[n, k] - top[n]) for k in K))
