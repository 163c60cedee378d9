op: dequantize_groups
doc: Bytes back to floats, with a step and a zero point for each group.
inputs:
  q: {shape: [G, N], dtype: uint8}
  step: {shape: [G], dtype: float32}
  zero: {shape: [G], dtype: uint8}
outputs:
  y: {shape: [G, N], dtype: step}
compute: |
  y[g, j] = (q[g, j] - zero[g]) * step[g]
