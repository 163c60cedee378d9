reducer: two_largest
state: [first, second]
identity: first, second = -inf, -inf
combine: |
  first = max(a.first, b.first)
  second = max(min(a.first, b.first), max(a.second, b.second))
laws: [associative, commutative]
---
op: top_two
doc: The largest value of each row, and the next largest.
inputs:
  x: {shape: [M, N], dtype: float32}
outputs:
  first: {shape: [M], dtype: x}
  second: {shape: [M], dtype: x}
compute: |
  first[i], second[i] = two_largest((x[i, k], -inf) for k in N)
