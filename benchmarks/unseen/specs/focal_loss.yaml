op: focal_loss
doc: The sigmoid focal loss of each anchor.
inputs:
  logits: {shape: [N, C], dtype: float32}
  label: {shape: [N], dtype: int64}
outputs:
  loss: {shape: [N], dtype: float32}
compute: |
  z[n, c] = logits[n, c] if c == label[n] else -logits[n, c]
  p[n, c] = sigmoid(z[n, c])
  loss[n] = sum(-(0.25 if c == label[n] else 0.75) * (1 - p[n, c]) ** 2 * log(p[n, c]) for c in C)
