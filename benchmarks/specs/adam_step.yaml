op: adam_step
doc: One step of Adam, with no correction for bias.
inputs:
  weight: {shape: [N], dtype: float32}
  gradient: {shape: [N], dtype: weight}
  m: {shape: [N], dtype: weight}
  v: {shape: [N], dtype: weight}
outputs:
  next_weight: {shape: [N], dtype: weight}
  next_m: {shape: [N], dtype: weight}
  next_v: {shape: [N], dtype: weight}
compute: |
  next_m[i] = 0.9 * m[i] + 0.1 * gradient[i]
  next_v[i] = 0.999 * v[i] + 0.001 * gradient[i] ** 2
  next_weight[i] = weight[i] - 0.01 * next_m[i] / (sqrt(next_v[i]) + 1e-8)
