op: batch_norm
doc: Each column, standardised by the mean and variance of this batch.
inputs:
  x: {shape: [B, C], dtype: float32}
  gamma: {shape: [C], dtype: x}
  beta: {shape: [C], dtype: x}
outputs:
  y: {shape: [B, C], dtype: x}
compute: |
  mean[c] = sum(x[b, c] for b in B) / B
  scale[c] = gamma[c] * rsqrt(sum((x[b, c] - mean[c]) ** 2 for b in B) / B + 1e-5)
  y[b, c] = (x[b, c] - mean[c]) * scale[c] + beta[c]
