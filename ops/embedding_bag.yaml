op: embedding_bag
doc: The mean of the table rows that each bag of L ids names.
inputs:
  table: {shape: [V, D], dtype: float32}
  ids: {shape: [B, L], dtype: [int64, int32], sample: {range: [0, V]}}
outputs:
  y: {shape: [B, D], dtype: table}
grad: true
compute: |
  y[b, d] = sum(table[ids[b, k], d] for k in L) / L
examples:
  - inputs: {table: [[1, 2], [3, 4], [5, 8]], ids: [[0, 2], [1, 1]]}
    outputs: {y: [[3, 5], [3, 4]]}
