op: append_cache
doc: Write new rows into a cache of keys or values, from a position on.
inputs:
  cache: {shape: [H, S, D], dtype: [float32, bfloat16]}
  new: {shape: [H, T, D], dtype: cache}
outputs:
  y: {updates: cache}
attrs:
  start: {type: int, minimum: 0}
requires: [start + T <= S]
grad: true
compute: |
  y[h, start + t, d] = new[h, t, d]
examples:
  - inputs: {cache: [[[0, 0], [0, 0], [9, 9]]], new: [[[1, 2]]]}
    attrs: {start: 1}
    outputs: {y: [[[0, 0], [1, 2], [9, 9]]]}
