op: argmax_columns
doc: The position and the value of each column's largest element.
inputs:
  x: {shape: [M, N], dtype: float32}
outputs:
  index: {shape: [N], dtype: int64}
  value: {shape: [N], dtype: x}
compute: |
  index[j], value[j] = argmax((k, x[k, j]) for k in M)
