op: nv12_to_rgb
doc: A video frame, whose colour has half the resolution, as RGB pixels by BT.601.
inputs:
  luma: {shape: [2 * H, 2 * W], dtype: uint8}
  chroma: {shape: [H, W, 2], dtype: uint8}
outputs:
  rgb: {shape: [2 * H, 2 * W, 3], dtype: uint8}
locals:
  u: {shape: [2 * H, 2 * W]}
  v: {shape: [2 * H, 2 * W]}
compute: |
  y[i, j] = 298 * (int32(luma[i, j]) - 16) + 128
  u[i, j], v[i, j] = int32(chroma[i // 2, j // 2, 0]) - 128, int32(chroma[i // 2, j // 2, 1]) - 128
  rgb[i, j, 0] = clip((y[i, j] + 409 * v[i, j]) >> 8, 0, 255)
  rgb[i, j, 1] = clip((y[i, j] - 100 * u[i, j] - 208 * v[i, j]) >> 8, 0, 255)
  rgb[i, j, 2] = clip((y[i, j] + 516 * u[i, j]) >> 8, 0, 255)
