op: page_rank
doc: One step of PageRank, in compressed rows.
inputs:
  rank: {shape: [V], dtype: float32}
  degree: {shape: [V], dtype: float32}
  starts: {shape: [V + 1], dtype: int64}
  sources: {shape: [E], dtype: int64}
outputs:
  y: {shape: [V], dtype: float32}
compute: |
  y[v] = 0.15 / V + 0.85 * sum(rank[sources[e]] / degree[sources[e]] for e in range(starts[v], starts[v + 1]))
