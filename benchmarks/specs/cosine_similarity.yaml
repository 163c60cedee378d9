op: cosine_similarity
doc: The cosine of the angle between each row of `a` and the same row of `b`.
inputs:
  a: {shape: [M, N], dtype: float32}
  b: {shape: [M, N], dtype: a}
outputs:
  y: {shape: [M], dtype: a}
compute: |
  norms[i] = sqrt(sum(a[i, k] ** 2 for k in N) * sum(b[i, k] ** 2 for k in N))
  y[i] = sum(a[i, k] * b[i, k] for k in N) / norms[i]
