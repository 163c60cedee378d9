op: rotate
doc: Each vector, turned by its unit quaternion.
inputs:
  q: {shape: [N, 4], dtype: float32}
  v: {shape: [N, 3], dtype: float32}
outputs:
  y: {shape: [N, 3], dtype: float32}
locals:
  t: {shape: [N, 3]}
compute: |
  t[n, d] = 2 * (q[n, 1 + (d + 1) % 3] * v[n, (d + 2) % 3] - q[n, 1 + (d + 2) % 3] * v[n, (d + 1) % 3])
  y[n, d] = v[n, d] + q[n, 0] * t[n, d] + q[n, 1 + (d + 1) % 3] * t[n, (d + 2) % 3] - q[n, 1 + (d + 2) % 3] * t[n, (d + 1) % 3]
