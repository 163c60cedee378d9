op: kl_divergence
doc: The Kullback-Leibler divergence of each row of `p` from that of `q`, both positive.
inputs:
  p: {shape: [M, N], dtype: float32}
  q: {shape: [M, N], dtype: p}
outputs:
  y: {shape: [M], dtype: p}
compute: |
  y[i] = sum(p[i, k] * log(p[i, k] / q[i, k]) for k in N)
