op: causal_conv
doc: A state-space block's short convolution over the past four steps of each channel, with SiLU.
inputs:
  x: {shape: [B, C, T], dtype: float32}
  weight: {shape: [C, 4], dtype: x}
  bias: {shape: [C], dtype: x}
outputs:
  y: {shape: [B, C, T], dtype: x}
locals:
  z: {shape: [B, C, T]}
compute: |
  z[b, c, t] = bias[c] + sum(weight[c, k] * x[b, c, t + k - 3] for k in range(4) if t + k >= 3)
  y[b, c, t] = z[b, c, t] * sigmoid(z[b, c, t])
