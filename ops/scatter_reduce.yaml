op: scatter_reduce
doc: The sum or the mean of the rows that share an index.
inputs:
  source: {shape: [E, D], dtype: float32}
  index: {shape: [E], dtype: int64, sample: {range: [0, rows]}}
outputs:
  y: {shape: [rows, D], dtype: source}
attrs:
  rows: {type: int, minimum: 1}
  reduce: {type: string, choices: [sum, mean], default: sum}
locals:
  count: {shape: [rows]}
grad: true
compute: |
  count[n] = 0
  count[index[e]] += 1
  y[n, d] = 0
  y[index[e], d] += source[e, d]
  y[n, d] = y[n, d] / max(count[n], 1) if reduce == "mean" else y[n, d]
examples:
  - inputs: {source: [[1], [2], [5]], index: [2, 0, 2]}
    attrs: {rows: 3, reduce: mean}
    outputs: {y: [[2], [0], [3]]}
