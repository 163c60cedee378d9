op: radial_basis
doc: Each edge's length in Gaussian radial functions.
inputs:
  position: {shape: [V, 3], dtype: float32}
  edges: {shape: [2, E], dtype: int64}
  centres: {shape: [K], dtype: float32}
outputs:
  y: {shape: [E, K], dtype: float32}
compute: |
  length[e] = sqrt(sum((position[edges[0, e], d] - position[edges[1, e], d]) ** 2 for d in range(3)))
  y[e, k] = exp(-0.5 * (length[e] - centres[k]) ** 2)
