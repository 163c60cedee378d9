op: pixel_labels
doc: The likeliest class of each pixel, and its probability.
inputs:
  logits: {shape: [N, C, H, W], dtype: float32}
outputs:
  label: {shape: [N, H, W], dtype: int64}
  confidence: {shape: [N, H, W], dtype: logits}
compute: |
  label[n, h, w], peak[n, h, w] = argmax((c, logits[n, c, h, w]) for c in C)
  confidence[n, h, w] = 1 / sum(exp(logits[n, c, h, w] - peak[n, h, w]) for c in C)
