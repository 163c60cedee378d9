op: log_mel
doc: Log mel energies from a complex spectrogram.
inputs:
  spectrum: {shape: [T, F, 2], dtype: float32}
  filters: {shape: [F, M], dtype: float32}
outputs:
  y: {shape: [T, M], dtype: float32}
compute: |
  power[t, f] = spectrum[t, f, 0] ** 2 + spectrum[t, f, 1] ** 2
  y[t, m] = log(max(sum(power[t, f] * filters[f, m] for f in F), 1e-10))
