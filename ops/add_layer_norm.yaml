op: add_layer_norm
doc: The layer norm of `x + residual` over the last axis.
inputs:
  x: {shape: [..., N], dtype: [float32, float16]}
  residual: {shape: [..., N], dtype: x}
  gamma: {shape: [N], dtype: x, optional: true, default: 1}
  beta: {shape: [N], dtype: x, optional: true, default: 0}
outputs:
  y: {shape: [..., N], dtype: x}
attrs:
  epsilon: {type: float, default: 1e-5, minimum: 0, doc: Added to the variance.}
grad: true
compute: |
  z[..., j] = x[..., j] + residual[..., j]
  mean[...] = sum(z[..., k] for k in N) / N
  scale[...] = rsqrt(sum((z[..., k] - mean[...]) ** 2 for k in N) / N + epsilon)
  y[..., j] = (z[..., j] - mean[...]) * scale[...] * gamma[j] + beta[j]
examples:
  - inputs: {x: [[1, 2]], residual: [[0, 3]]}
    attrs: {epsilon: 0}
    outputs: {y: [[-1, 1]]}
