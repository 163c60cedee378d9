op: neighbour_mean
doc: The mean of each node's neighbours, in compressed rows.
inputs:
  x: {shape: [V, C], dtype: float32}
  starts: {shape: [V + 1], dtype: int64}
  neighbours: {shape: [E], dtype: int64}
outputs:
  y: {shape: [V, C], dtype: float32}
locals:
  degree: {shape: [V]}
compute: |
  degree[v] = starts[v + 1] - starts[v]
  y[v, c] = sum(x[neighbours[e], c] for e in range(starts[v], starts[v + 1])) / max(degree[v], 1)
