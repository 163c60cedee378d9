op: gated_delta_rule
doc: The linear attention of Gated DeltaNet, whose memory decays and corrects what it holds for each key.
inputs:
  q: {shape: [B, L, H, K], dtype: float32}
  k: {shape: [B, L, H, K], dtype: q, sample: {range: [-0.1, 0.1]}}
  v: {shape: [B, L, H, V], dtype: q}
  decay: {shape: [B, L, H], dtype: q, sample: {range: [0.5, 1]}}
  beta: {shape: [B, L, H], dtype: q, sample: {range: [0, 1]}}
outputs:
  y: {shape: [B, L, H, V], dtype: q}
  s: {shape: [B, H, K, V], dtype: q, optional: true, doc: The last state.}
grad: true
compute: |
  s[b, h, i, j] = 0
  for t in L:
      known[b, h, j] = decay[b, t, h] * sum(s[b, h, i, j] * k[b, t, h, i] for i in K)
      change[b, h, j] = beta[b, t, h] * (v[b, t, h, j] - known[b, h, j])
      s[b, h, i, j] = decay[b, t, h] * s[b, h, i, j] + k[b, t, h, i] * change[b, h, j]
      y[b, t, h, j] = sum(s[b, h, i, j] * q[b, t, h, i] for i in K)
examples:
  - inputs:
      q: [[[[1]], [[2]]]]
      k: [[[[1]], [[1]]]]
      v: [[[[4]], [[6]]]]
      decay: [[[1], [0.5]]]
      beta: [[[1], [0.5]]]
    outputs: {y: [[[[4]], [[8]]]], s: [[[[4]]]]}
