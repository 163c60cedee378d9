op: argmax
doc: The position and the value of the largest element of the last axis. The first of equals wins.
inputs:
  x: {shape: [..., N], dtype: [float32, float16, int32]}
outputs:
  index: {shape: [...], dtype: int64}
  value: {shape: [...], dtype: x}
grad: true
compute: |
  index[...], value[...] = argmax((k, x[..., k]) for k in N)
examples:
  - inputs: {x: [[2, 7, 7, 1], [-3, -5, -4, -1]]}
    outputs: {index: [1, 3], value: [7, -1]}
