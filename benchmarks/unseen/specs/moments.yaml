op: moments
doc: The skewness and the kurtosis of each column.
inputs:
  x: {shape: [N, C], dtype: float32}
outputs:
  skew: {shape: [C], dtype: float32}
  kurtosis: {shape: [C], dtype: float32}
compute: |
  mean[c] = sum(x[n, c] for n in N) / N
  var[c] = sum((x[n, c] - mean[c]) ** 2 for n in N) / N
  skew[c] = sum((x[n, c] - mean[c]) ** 3 for n in N) / N / var[c] ** 1.5
  kurtosis[c] = sum((x[n, c] - mean[c]) ** 4 for n in N) / N / var[c] ** 2
