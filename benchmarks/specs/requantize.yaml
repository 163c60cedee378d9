op: requantize
doc: The sums of an 8-bit layer, with their bias, scaled back to 8 bits.
inputs:
  sums: {shape: [M, C], dtype: int32}
  bias: {shape: [C], dtype: sums}
  scale: {shape: [C], dtype: float32}
outputs:
  y: {shape: [M, C], dtype: int8}
compute: |
  y[i, c] = round(float32(sums[i, c] + bias[c]) * scale[c])
