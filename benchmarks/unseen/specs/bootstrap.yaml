op: bootstrap
doc: The mean of each resample.
inputs:
  x: {shape: [N], dtype: float32}
  draws: {shape: [R, N], dtype: int32}
outputs:
  y: {shape: [R], dtype: float32}
compute: |
  y[r] = sum(x[draws[r, n]] for n in N) / N
