op: geglu
doc: One half of each row times the GELU of the other, in its tanh form.
inputs:
  x: {shape: [M, 2 * N], dtype: float32}
outputs:
  y: {shape: [M, N], dtype: x}
locals:
  gate: {shape: [M, N]}
compute: |
  gate[i, j] = x[i, N + j]
  y[i, j] = x[i, j] * 0.5 * gate[i, j] * (1 + tanh(0.7978846 * (gate[i, j] + 0.044715 * gate[i, j] ** 3)))
