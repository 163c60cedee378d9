op: quantize_rows
doc: Each row as int8, scaled so that its largest size is 127, and the step that undoes it.
inputs:
  x: {shape: [M, N], dtype: float32}
outputs:
  q: {shape: [M, N], dtype: int8}
  step: {shape: [M], dtype: x}
compute: |
  step[i] = max(abs(x[i, k]) for k in N) / 127
  q[i, j] = round(x[i, j] * (1 / step[i]))
