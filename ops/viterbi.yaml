op: viterbi
doc: The sequence of states with the highest sum of scores. `transitions[i, j]` is for going from i to j.
inputs:
  emissions: {shape: [B, T, S], dtype: float32}
  transitions: {shape: [S, S], dtype: emissions}
outputs:
  path: {shape: [B, T], dtype: int64}
  score: {shape: [B], dtype: emissions}
grad: true
compute: |
  best[b, j] = 0.0
  for t in T:
      source[b, t, j], reached[b, j] = argmax((i, best[b, i] + transitions[i, j]) for i in S)
      best[b, j] = emissions[b, t, j] + (reached[b, j] if t > 0 else 0)
  last[b], score[b] = argmax((j, best[b, j]) for j in S)
  path[b, t] = source[b, t + 1, path[b, t + 1]] if t < T - 1 else last[b]
examples:
  - inputs: {emissions: [[[3, 0], [0, 1], [0, 5]]], transitions: [[0, -2], [-2, 0]]}
    outputs: {path: [[0, 1, 1]], score: [7]}
