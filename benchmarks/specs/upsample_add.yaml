op: upsample_add
doc: One step down a feature pyramid.
inputs:
  fine: {shape: [N, C, 2 * H, 2 * W], dtype: float32}
  coarse: {shape: [N, C, H, W], dtype: fine}
outputs:
  y: {shape: [N, C, 2 * H, 2 * W], dtype: fine}
compute: |
  y[n, c, i, j] = fine[n, c, i, j] + coarse[n, c, i // 2, j // 2]
