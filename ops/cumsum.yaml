op: cumsum
doc: Running sums along an axis.
inputs:
  x: {shape: [..., N], dtype: [float32, float16, int64]}
outputs:
  y: {shape: [..., N], dtype: x}
attrs:
  axis: {type: axis, of: N, default: -1}
grad: true
compute: |
  y[..., t] = sum(x[..., k] for k in range(t + 1))
examples:
  - inputs: {x: [[1, 2, 3], [4, 5, 6]]}
    attrs: {axis: 0}
    outputs: {y: [[1, 2, 3], [5, 7, 9]]}
