op: edge_softmax
doc: Softmax over the edges that lead to one node, for each head.
inputs:
  score: {shape: [E, H], dtype: float32}
  node: {shape: [E], dtype: int64}
outputs:
  y: {shape: [E, H], dtype: score}
attrs:
  nodes: {type: int, minimum: 1}
locals:
  peak: {shape: [nodes, H]}
  total: {shape: [nodes, H]}
compute: |
  peak[n, h], total[n, h] = -inf, 0.0
  peak[node[e], h] = max(peak[node[e], h], score[e, h])
  weight[e, h] = exp(score[e, h] - peak[node[e], h])
  total[node[e], h] += weight[e, h]
  y[e, h] = weight[e, h] / total[node[e], h]
