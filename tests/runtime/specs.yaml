op: add
doc: The sum of two arrays.
inputs:
  a: {shape: [...], dtype: [float32, bfloat16], doc: The first term.}
  b: {shape: [...], dtype: a, optional: true, default: 2}
outputs:
  c: {shape: [...], dtype: a}
compute: |
  c[...] = a[...] + b[...]
---
op: flip_pair
inputs:
  x: {shape: [M, N], dtype: float32}
  bias: {shape: [N], dtype: x, optional: true, default: 0.5}
outputs:
  flipped: {shape: [M, N], dtype: x}
  biased: {shape: [M, N], dtype: x}
compute: |
  flipped[i, j] = x[i, N - 1 - j]
  biased[i, j] = x[i, j] + bias[j]
---
op: pick
inputs:
  x: {shape: [N], dtype: int32}
  places: {scalar_list: true, dtype: int32}
  times: {scalar: true, dtype: int32}
  size: {shape: [1], dtype: int64, value_depend: true}
outputs:
  y: {shape: ["size[0]"], dtype: x}
attrs:
  plus: {type: list_int, length: 2, default: [0, 0]}
  negate: {type: bool, default: false}
compute: |
  v[i] = x[places[i]] * times + plus[0] - plus[1]
  y[i] = -v[i] if negate else v[i]
locals:
  v: {shape: ["size[0]"]}
---
op: heavy
doc: Enough work for every thread.
inputs:
  x: {shape: [M, N], dtype: float32}
outputs:
  y: {shape: [M], dtype: x}
compute: |
  y[i] = sum(x[i, k] * x[i, k] for k in N)
