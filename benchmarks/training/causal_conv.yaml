op: causal_conv
doc: Mamba's short convolution along time, for each channel, with its activation.
inputs:
  x: {shape: [B, L, D], dtype: float32}
  weight: {shape: [4, D], dtype: x}
  bias: {shape: [D], dtype: x}
outputs:
  y: {shape: [B, L, D], dtype: x}
grad: true
compute: |
  y[b, t, d] = silu(bias[d] + sum(weight[k, d] * x[b, t - k, d] for k in 4 if k <= t))
