op: cross_entropy
doc: Each row's loss against its label, from the logits.
inputs:
  logits: {shape: [B, V], dtype: float32}
  labels: {shape: [B], dtype: int64, sample: {range: [0, V]}}
outputs:
  loss: {shape: [B], dtype: logits}
compute: |
  peak[b] = max(logits[b, v] for v in V)
  loss[b] = log(sum(exp(logits[b, v] - peak[b]) for v in V)) + peak[b] - logits[b, labels[b]]
