op: farthest_points
doc: Farthest point sampling. From point 0 on, each next one is the farthest from all before it.
inputs:
  points: {shape: [B, N, 3], dtype: float32}
outputs:
  chosen: {shape: [B, count], dtype: int64}
attrs:
  count: {type: int, minimum: 1}
compute: |
  gap[b, n] = inf
  for t in count:
      chosen[b, t], _ = argmax((n, gap[b, n]) for n in N)
      gap[b, n] = min(gap[b, n], sum((points[b, n, c] - points[b, chosen[b, t], c]) ** 2 for c in 3))
examples:
  - inputs: {points: [[[0, 0, 0], [1, 0, 0], [9, 0, 0], [4, 0, 0]]]}
    attrs: {count: 3}
    outputs: {chosen: [[0, 2, 3]]}
