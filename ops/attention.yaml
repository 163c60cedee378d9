op: attention
doc: >
  Scaled dot-product attention, in which `H // G` heads share each key and value. A query sees the
  keys that `mask` allows and, with `causal`, none after its own. The last query is at the last key.
  With a `cap`, the scores are squashed to stay below it.
inputs:
  q: {shape: [B, H, T, D], dtype: [float32, float16, bfloat16]}
  k: {shape: [B, G, S, D], dtype: q}
  v: {shape: [B, G, S, E], dtype: q}
  mask: {shape: [B, H, T, S], dtype: bool, broadcast: true, optional: true, default: true}
outputs:
  y: {shape: [B, H, T, E], dtype: q}
attrs:
  causal: {type: bool, default: false}
  cap: {type: float, default: 0}
requires: [G > 0, H % G == 0]
grad: true
compute: |
  score[b, h, t, s] = sum(q[b, h, t, d] * k[b, h // (H // G), s, d] for d in D) / sqrt(D)
  capped[b, h, t, s] = cap * tanh(score[b, h, t, s] / cap) if cap > 0 else score[b, h, t, s]
  z[b, h, t, s] = (
      capped[b, h, t, s] if s <= (t + S - T if causal else S) and mask[b, h, t, s] else -inf
  )
  p = softmax(z)
  y[b, h, t, e] = sum(p[b, h, t, s] * v[b, h // (H // G), s, e] for s in S)
examples:
  - inputs: {q: [[[[1], [1]]]], k: [[[[0], [0]]]], v: [[[[2], [4]]]]}
    attrs: {causal: true}
    outputs: {y: [[[[2], [3]]]]}
