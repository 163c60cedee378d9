op: alpha_blend
doc: An RGBA image laid over an RGB one.
inputs:
  top: {shape: [H, W, 4], dtype: uint8}
  under: {shape: [H, W, 3], dtype: top}
outputs:
  y: {shape: [H, W, 3], dtype: top}
compute: |
  y[i, j, c] = (top[i, j, c] * top[i, j, 3] + under[i, j, c] * (255 - top[i, j, 3]) + 127) // 255
