op: sobel
doc: The size of an image's gradient, away from its border.
inputs:
  x: {shape: [H + 2, W + 2], dtype: float32}
outputs:
  y: {shape: [H, W], dtype: x}
compute: |
  down[i, j] = x[i, j] + 2 * x[i + 1, j] + x[i + 2, j]
  along[i, j] = x[i, j] + 2 * x[i, j + 1] + x[i, j + 2]
  y[i, j] = sqrt((down[i, j + 2] - down[i, j]) ** 2 + (along[i + 2, j] - along[i, j]) ** 2)
locals:
  down: {shape: [H, W + 2]}
  along: {shape: [H + 2, W]}
