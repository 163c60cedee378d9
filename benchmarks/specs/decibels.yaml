op: decibels
doc: The power of a complex spectrogram, in decibels.
inputs:
  z: {shape: [T, F, 2], dtype: float32}
outputs:
  y: {shape: [T, F], dtype: z}
compute: |
  y[t, f] = 4.3429448 * log(z[t, f, 0] ** 2 + z[t, f, 1] ** 2 + 1e-10)
