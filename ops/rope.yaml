op: rope
doc: |
  Rotary position embedding. At each of the S positions, elements j and j + H of the last axis
  turn together by the angle whose cosine and sine are given.
inputs:
  x: {shape: [..., S, 2 * H], dtype: [float32, bfloat16]}
  cos: {shape: [S, H], dtype: x}
  sin: {shape: [S, H], dtype: x}
outputs:
  y: {shape: [..., S, 2 * H], dtype: x}
grad: true
compute: |
  y[..., s, j] = (
      x[..., s, j] * cos[s, j] - x[..., s, j + H] * sin[s, j] if j < H
      else x[..., s, j] * cos[s, j - H] + x[..., s, j - H] * sin[s, j - H])
examples:
  - inputs: {x: [[1, 2, 3, 4]], cos: [[1, 0]], sin: [[0, 1]]}
    outputs: {y: [[1, -4, 3, 2]]}
