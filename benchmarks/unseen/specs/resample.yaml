op: resample
doc: A waveform at two thirds of its rate, by linear interpolation.
inputs:
  x: {shape: [B, T], dtype: float32}
outputs:
  y: {shape: [B, (T - 1) * 2 // 3], dtype: float32}
locals:
  at: {shape: [(T - 1) * 2 // 3]}
compute: |
  at[t] = t * 1.5
  y[b, t] = x[b, int64(at[t])] + (at[t] - floor(at[t])) * (x[b, int64(at[t]) + 1] - x[b, int64(at[t])])
