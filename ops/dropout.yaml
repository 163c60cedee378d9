op: dropout
doc: Zeroes each element with the probability `p`, and scales up the rest. One seed gives one mask.
inputs:
  x: {shape: [M, N], dtype: [float32, bfloat16]}
outputs:
  y: {shape: [M, N], dtype: x}
attrs:
  p: {type: float, default: 0.5, minimum: 0, maximum: 1}
  seed: {type: int, default: 0}
grad: true
compute: |
  y[i, j] = x[i, j] * (1 / (1 - p)) if random(seed, i * N + j) >= p else 0
examples:
  - inputs: {x: [[1, 2, 3]]}
    attrs: {p: 0}
    outputs: {y: [[1, 2, 3]]}
