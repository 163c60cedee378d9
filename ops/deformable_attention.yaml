op: deformable_attention
doc: >
  Multi-scale deformable attention. Each query and head sums weighted bilinear samples, at P points
  of each of L feature maps.
inputs:
  value: {shape: [B, S, M, D], dtype: float32, doc: "The pixels of all maps, one map after another."}
  sizes: {shape: [L, 2], dtype: int64, sample: {range: [1, 2 + (S >= 4 * L)]}, doc: Heights and widths.}
  points: {shape: [B, Q, M, L, P, 2], dtype: value, sample: {range: [-0.1, 1.1]}, doc: "x and y, from 0 to 1."}
  weights: {shape: [B, Q, M, L, P], dtype: value}
outputs:
  y: {shape: [B, Q, M, D], dtype: value}
locals:
  start: {shape: [L]}
requires: [L <= S]
grad: true
compute: |
  start[l] = sum(sizes[k, 0] * sizes[k, 1] for k in range(l))

  def pixel(b, l, i, j, m, d):
      is_inside = 0 <= i < sizes[l, 0] and 0 <= j < sizes[l, 1]
      return value[b, start[l] + i * sizes[l, 1] + j, m, d] if is_inside else 0

  def between(low, high, share):
      return low + (high - low) * share

  def bilinear(b, q, m, l, p, d):
      v = points[b, q, m, l, p, 1] * float32(sizes[l, 0]) - 0.5
      u = points[b, q, m, l, p, 0] * float32(sizes[l, 1]) - 0.5
      i, j = int64(floor(v)), int64(floor(u))
      top = between(pixel(b, l, i, j, m, d), pixel(b, l, i, j + 1, m, d), u - floor(u))
      bottom = between(pixel(b, l, i + 1, j, m, d), pixel(b, l, i + 1, j + 1, m, d), u - floor(u))
      return between(top, bottom, v - floor(v))

  y[b, q, m, d] = sum(weights[b, q, m, l, p] * bilinear(b, q, m, l, p, d) for l in L for p in P)
examples:
  - inputs:
      value: [[[[1]], [[3]], [[10]]]]
      sizes: [[1, 2], [1, 1]]
      points: [[[[[[0.5, 0.5]], [[0.5, 1]]]]]]
      weights: [[[[[1], [2]]]]]
    outputs: {y: [[[[12]]]]}
