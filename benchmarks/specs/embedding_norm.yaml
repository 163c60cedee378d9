op: embedding_norm
doc: The layer norm of each token's embedding plus that of its position.
inputs:
  ids: {shape: [B, T], dtype: int64, sample: {range: [0, V]}}
  words: {shape: [V, D], dtype: float32}
  positions: {shape: [T, D], dtype: words}
  gamma: {shape: [D], dtype: words}
  beta: {shape: [D], dtype: words}
outputs:
  y: {shape: [B, T, D], dtype: words}
compute: |
  z[b, t, d] = words[ids[b, t], d] + positions[t, d]
  mean[b, t] = sum(z[b, t, k] for k in D) / D
  scale[b, t] = rsqrt(sum((z[b, t, k] - mean[b, t]) ** 2 for k in D) / D + 1e-5)
  y[b, t, d] = (z[b, t, d] - mean[b, t]) * scale[b, t] * gamma[d] + beta[d]
