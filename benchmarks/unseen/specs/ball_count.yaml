op: ball_count
doc: How many points of a cloud lie near each query.
inputs:
  queries: {shape: [N, 3], dtype: float32}
  points: {shape: [M, 3], dtype: float32}
outputs:
  count: {shape: [N], dtype: int32}
attrs:
  radius: {type: float, default: 0.5}
compute: |
  count[i] = sum(sum((queries[i, d] - points[j, d]) ** 2 for d in range(3)) < radius**2 for j in M)
