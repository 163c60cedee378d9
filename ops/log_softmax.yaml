op: log_softmax
doc: The logarithm of the softmax over the last axis.
inputs:
  x: {shape: [..., N], dtype: [float32, float16]}
outputs:
  y: {shape: [..., N], dtype: x}
grad: true
compute: |
  peak[...] = max(x[..., k] for k in N)
  shift[...] = log(sum(exp(x[..., k] - peak[...]) for k in N))
  y[..., j] = x[..., j] - peak[...] - shift[...]
examples:
  - inputs: {x: [[1000, 1000], [0, -200]]}
    outputs: {y: [[-0.69314718, -0.69314718], [0, -200]]}
