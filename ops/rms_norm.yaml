op: rms_norm
doc: Divide the last axis by its root mean square, then scale it.
inputs:
  x: {shape: [..., N], dtype: [float32, float16, bfloat16], broadcast: true}
  gamma: {shape: [N], dtype: x, optional: true, default: 1, broadcast: true}
outputs:
  y: {shape: [..., N], dtype: x}
attrs:
  epsilon: {type: float, default: 1e-6, minimum: 0, doc: Added to the mean square.}
grad: true
compute: |
  scale[...] = rsqrt(sum(x[..., k] ** 2 for k in N) / N + epsilon)
  y[..., j] = x[..., j] * scale[...] * gamma[j]
examples:
  - inputs: {x: [[1, -7]], gamma: [10, 5]}
    attrs: {epsilon: 0}
    outputs: {y: [[2, -7]]}
