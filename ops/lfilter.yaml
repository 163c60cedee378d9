op: lfilter
doc: An IIR filter along the last axis, in the transposed direct form II. `b` is the numerator.
inputs:
  b: {shape: [M], dtype: [float32, float64]}
  a: {shape: [N], dtype: b, sample: {range: [0.9, 1]}}
  x: {shape: [..., T], dtype: b}
outputs:
  y: {shape: [..., T], dtype: b}
locals:
  forward: {shape: ["max(M, N)"]}
  back: {shape: ["max(M, N)"]}
  z: {shape: [..., "max(M, N) + 1"]}
requires: [N >= 1]
grad: true
compute: |
  forward[k], back[k] = b[k] / a[0] if k < M else 0, a[k] / a[0] if k < N else 0
  z[..., k] = 0.0
  for t in T:
      y[..., t] = forward[0] * x[..., t] + z[..., 1]
      z[..., k] = forward[k] * x[..., t] - back[k] * y[..., t] + z[..., k + 1]
examples:
  - inputs: {b: [1, 1], a: [2, -1], x: [4, 0, 0, 8]}
    outputs: {y: [2, 3, 1.5, 4.75]}
