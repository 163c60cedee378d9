op: instance_norm
doc: Bring each plane to mean 0 and variance 1, then scale, shift and rectify it.
inputs:
  x: {shape: [N, C, H, W], dtype: float32}
  gamma: {shape: [C], dtype: x}
  beta: {shape: [C], dtype: x}
outputs:
  y: {shape: [N, C, H, W], dtype: x}
compute: |
  mean[n, c] = sum(x[n, c, h, w] for h in H for w in W) / (H * W)
  var[n, c] = sum((x[n, c, h, w] - mean[n, c]) ** 2 for h in H for w in W) / (H * W)
  y[n, c, h, w] = max((x[n, c, h, w] - mean[n, c]) * rsqrt(var[n, c] + 1e-5) * gamma[c] + beta[c], 0)
