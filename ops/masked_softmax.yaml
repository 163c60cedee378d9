op: masked_softmax
doc: Softmax over the keys that a mask allows. The mask has any shape that broadcasts.
inputs:
  scores: {shape: [B, H, Q, K], dtype: float32}
  mask: {shape: [B, H, Q, K], dtype: bool, broadcast: true}
outputs:
  y: {shape: [B, H, Q, K], dtype: scores}
grad: true
compute: |
  z[b, h, q, k] = scores[b, h, q, k] if mask[b, h, q, k] else -inf
  y = softmax(z)
examples:
  - inputs: {scores: [[[[1, 9, 1]]]], mask: [true, false, true]}
    outputs: {y: [[[[0.5, 0, 0.5]]]]}
