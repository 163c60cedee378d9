op: project_points
doc: Points through a pinhole camera.
inputs:
  points: {shape: [N, 3], dtype: float32}
  camera: {shape: [3, 4], dtype: float32}
outputs:
  pixels: {shape: [N, 2], dtype: float32}
locals:
  p: {shape: [N, 3]}
compute: |
  p[n, r] = sum(camera[r, d] * points[n, d] for d in range(3)) + camera[r, 3]
  pixels[n, k] = p[n, k] / p[n, 2]
