op: fourier_features
doc: Sines of each coordinate at rising frequencies.
inputs:
  points: {shape: [N, 3], dtype: float32}
  frequency: {shape: [L], dtype: float32}
outputs:
  y: {shape: [N, 3, L], dtype: float32}
compute: |
  y[n, d, l] = sin(points[n, d] * frequency[l])
