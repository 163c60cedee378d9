op: nonzero
doc: Where the values are not zero, in order and padded with -1, and how many are.
inputs:
  x: {shape: [N], dtype: [bool, float32]}
outputs:
  found: {shape: [N], dtype: int64}
  count: {shape: [], dtype: int64}
locals:
  rank: {shape: [N]}
compute: |
  rank[i] = sum(x[k] != 0 for k in range(i))
  count = sum(x[k] != 0 for k in N)
  found[i] = -1
  if x[i] != 0:
      found[rank[i]] = i
examples:
  - inputs: {x: [0, 1, 0, 1]}
    outputs: {found: [1, 3, -1, -1], count: 2}
