op: density
doc: A Gaussian kernel density estimate.
inputs:
  grid: {shape: [G], dtype: float32}
  samples: {shape: [N], dtype: float32}
outputs:
  y: {shape: [G], dtype: float32}
attrs:
  width: {type: float, default: 0.3}
compute: |
  y[g] = sum(exp(-0.5 * ((grid[g] - samples[n]) / width) ** 2) for n in N) / (N * width * sqrt(2 * pi))
