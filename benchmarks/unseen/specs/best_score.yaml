op: best_score
doc: Each anchor's confidence in its likeliest class.
inputs:
  head: {shape: [N, C + 5], dtype: float32}
outputs:
  score: {shape: [N], dtype: float32}
compute: |
  score[n] = max(sigmoid(head[n, 4]) * sigmoid(head[n, 5 + c]) for c in C)
