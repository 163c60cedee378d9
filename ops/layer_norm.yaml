op: layer_norm
doc: Bring the last axis to mean 0 and variance 1, then scale and shift it.
inputs:
  x: {shape: [..., N], dtype: [float32, float16], broadcast: true}
  gamma: {shape: [N], dtype: x, optional: true, default: 1, broadcast: true}
  beta: {shape: [N], dtype: x, optional: true, default: 0, broadcast: true}
outputs:
  y: {shape: [..., N], dtype: x}
attrs:
  epsilon: {type: float, default: 1e-5, minimum: 0, doc: Added to the variance.}
grad: true
compute: |
  # Taken from the first element, the mean of equal values is exact, as of an `x` that is broadcast.
  first[...] = x[..., 0] if N > 0 else 0
  mean[...] = first[...] + sum(x[..., k] - first[...] for k in N) / N
  scale[...] = rsqrt(sum((x[..., k] - mean[...]) ** 2 for k in N) / N + epsilon)
  y[..., j] = (x[..., j] - mean[...]) * scale[...] * gamma[j] + beta[j]
examples:
  - inputs: {x: [[1, 5]], gamma: [2, 3], beta: [10, 20]}
    attrs: {epsilon: 0}
    outputs: {y: [[8, 23]]}
  - inputs: {x: [[0.7]], gamma: [1, 1, 1, 1, 1, 1, 1]}
    attrs: {epsilon: 1e-12}
    outputs: {y: [[0, 0, 0, 0, 0, 0, 0]]}
