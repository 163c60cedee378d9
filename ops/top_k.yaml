op: top_k
doc: The largest values of each row, and where they are. Of equal ones, the first comes first.
inputs:
  x: {shape: [..., N], dtype: [float32, int32]}
outputs:
  at: {shape: [..., count], dtype: int64}
  best: {shape: [..., count], dtype: x}
attrs:
  count: {type: int, minimum: 1}
requires: [count <= N]
grad: true
compute: |
  at[..., r], best[..., r] = argsort(((k, x[..., k]) for k in N), reverse=True)[r]
examples:
  - inputs: {x: [3, 7, 1, 7]}
    attrs: {count: 3}
    outputs: {at: [1, 3, 0], best: [7, 7, 3]}
