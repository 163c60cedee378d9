op: mu_law
doc: Mu-law companding of a waveform.
inputs:
  x: {shape: [B, T], dtype: float32}
outputs:
  y: {shape: [B, T], dtype: float32}
attrs:
  mu: {type: float, default: 255}
compute: |
  y[b, t] = (1 if x[b, t] >= 0 else -1) * log1p(mu * abs(x[b, t])) / log1p(mu)
