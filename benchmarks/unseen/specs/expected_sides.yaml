op: expected_sides
doc: A box's sides from the logits of their distributions.
inputs:
  logits: {shape: [N, 4, B], dtype: float32}
outputs:
  y: {shape: [N, 4], dtype: float32}
compute: |
  top[n, s] = max(logits[n, s, b] for b in B)
  e[n, s, b] = exp(logits[n, s, b] - top[n, s])
  y[n, s] = sum(b * e[n, s, b] for b in B) / sum(e[n, s, b] for b in B)
