op: flatness
doc: The geometric over the arithmetic mean of each frame's power.
inputs:
  power: {shape: [T, F], dtype: float32}
outputs:
  y: {shape: [T], dtype: float32}
compute: |
  y[t] = exp(sum(log(power[t, f]) for f in F) / F) / (sum(power[t, f] for f in F) / F)
