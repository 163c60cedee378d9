op: mean_pool
doc: A sentence's embedding. It has unit length, so the sum of its tokens serves for their mean.
inputs:
  tokens: {shape: [B, T, D], dtype: float32}
  mask: {shape: [B, T], dtype: tokens}
outputs:
  y: {shape: [B, D], dtype: tokens}
compute: |
  total[b, d] = sum(tokens[b, t, d] * mask[b, t] for t in T)
  length[b] = sqrt(sum(total[b, k] ** 2 for k in D))
  y[b, d] = total[b, d] / max(length[b], 1e-12)
