op: translation_score
doc: The TransE distance from each query to each entity.
inputs:
  head: {shape: [Q, D], dtype: float32}
  relation: {shape: [Q, D], dtype: float32}
  entity: {shape: [V, D], dtype: float32}
outputs:
  y: {shape: [Q, V], dtype: float32}
compute: |
  y[q, v] = sum(abs(head[q, d] + relation[q, d] - entity[v, d]) for d in D)
