op: graph_attention
doc: The attention weights among each node's neighbours in a dense graph.
inputs:
  source: {shape: [V], dtype: float32}
  target: {shape: [V], dtype: float32}
  edge: {shape: [V, V], dtype: bool}
outputs:
  y: {shape: [V, V], dtype: float32}
compute: |
  raw[i, j] = source[i] + target[j]
  score[i, j] = max(raw[i, j], 0.2 * raw[i, j]) if edge[i, j] else -inf
  top[i] = max(score[i, j] for j in V)
  e[i, j] = exp(score[i, j] - top[i])
  y[i, j] = e[i, j] / sum(e[i, k] for k in V)
