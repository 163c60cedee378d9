op: dtw
doc: Dynamic time warping. The least sum of squared differences over all alignments of two series.
inputs:
  x: {shape: [B, N], dtype: float32}
  y: {shape: [B, M], dtype: x}
outputs:
  distance: {shape: [B], dtype: x}
requires: [N >= 1, M >= 1]
grad: true
compute: |
  def before(b, i, j):
      return d[b, i, j] if i >= 0 and j >= 0 else (0 if i == j else inf)

  d[b, i, j] = (x[b, i] - y[b, j]) ** 2 + min(before(b, i - 1, j - 1), before(b, i - 1, j), before(b, i, j - 1))
  distance[b] = d[b, N - 1, M - 1]
examples:
  - inputs: {x: [[0, 1, 2, 5]], y: [[0, 2, 3]]}
    outputs: {distance: [5]}
