op: global_response_norm
doc: ConvNeXt V2's contrast between channels, which lie last.
inputs:
  x: {shape: [N, P, C], dtype: float32}
  gamma: {shape: [C], dtype: x}
  beta: {shape: [C], dtype: x}
outputs:
  y: {shape: [N, P, C], dtype: x}
compute: |
  size[n, c] = sqrt(sum(x[n, p, c] ** 2 for p in P))
  mean[n] = sum(size[n, c] for c in C) / C
  y[n, p, c] = x[n, p, c] * (1 + gamma[c] * size[n, c] / (mean[n] + 1e-6)) + beta[c]
