op: gain_tanh
inputs:
  x: {shape: [..., N], dtype: [float32, float64]}
  gain: {shape: [N], dtype: x, optional: true, default: 1, broadcast: true}
  shift: {shape: [..., N], dtype: x, optional: true, default: 0}
outputs:
  y: {shape: [..., N], dtype: x}
  size: {shape: [...], dtype: x}
attrs:
  slope: {type: float, default: 1}
grad: [x, gain]
compute: |
  y[..., j] = gain[j] * tanh(slope * x[..., j]) + shift[..., j]
  size[...] = sqrt(sum(x[..., k] ** 2 for k in N))
---
op: cubed
inputs:
  x: {shape: [...], dtype: float32}
outputs:
  y: {shape: [...], dtype: x}
grad: {op: cubed_slope}
compute: y[...] = x[...] ** 3
---
op: cubed_slope
inputs:
  x: {shape: [...], dtype: float32}
  given: {shape: [...], dtype: x}
outputs:
  found: {shape: [...], dtype: x}
grad: true
compute: found[...] = 3 * x[...] ** 2 * given[...]
---
op: channel_gain
inputs:
  x: {shape: [B, C, H, W], dtype: float32, format: [NCHW, NHWC]}
  gain: {shape: [C], dtype: x}
outputs:
  y: {shape: [B, C, H, W], dtype: x, format: x}
compute: y[b, c, h, w] = x[b, c, h, w] * gain[c]
