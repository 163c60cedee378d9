op: linear
doc: A matrix product with weights that have a row for each output, and a bias.
inputs:
  x: {shape: [..., K], dtype: [float32, float32, float32, float16, bfloat16, float64]}
  weight: {shape: [N, K], dtype: [float32, float16, bfloat16, float16, bfloat16, float64]}
  bias: {shape: [N], dtype: x, optional: true, default: 0}
outputs:
  y: {shape: [..., N], dtype: x}
grad: true
compute: |
  y[..., n] = sum(x[..., k] * weight[n, k] for k in K) + bias[n]
examples:
  - inputs: {x: [[1, 2]], weight: [[3, 4], [5, 6]], bias: [10, 20]}
    outputs: {y: [[21, 37]]}
