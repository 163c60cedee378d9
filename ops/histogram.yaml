op: histogram
doc: How many values fall into each of the equal bins from `low` to `high`. The last bin includes `high`.
inputs:
  x: {shape: [N], dtype: float32}
outputs:
  counts: {shape: [bins], dtype: int64}
attrs:
  bins: {type: int, default: 256, minimum: 1}
  low: {type: float, default: 0}
  high: {type: float, default: 1}
requires: [low < high]
compute: |
  counts[k] = 0
  if low <= x[i] <= high:
      counts[clip(int32((x[i] - low) * bins / (high - low)), 0, bins - 1)] += 1
examples:
  - inputs: {x: [0, 0.25, 0.5, 1, 2, nan]}
    attrs: {bins: 2}
    outputs: {counts: [2, 2]}
