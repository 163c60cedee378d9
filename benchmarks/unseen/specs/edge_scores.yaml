op: edge_scores
doc: The attention score of each edge.
inputs:
  q: {shape: [V, D], dtype: float32}
  k: {shape: [V, D], dtype: float32}
  edges: {shape: [2, E], dtype: int64}
outputs:
  y: {shape: [E], dtype: float32}
compute: |
  dot[e] = sum(q[edges[0, e], d] * k[edges[1, e], d] for d in D)
  y[e] = dot[e] if dot[e] > 0 else 0.2 * dot[e]
