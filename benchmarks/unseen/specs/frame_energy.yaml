op: frame_energy
doc: The root mean square of each frame of a waveform.
inputs:
  x: {shape: [B, T], dtype: float32}
outputs:
  y: {shape: [B, (T - length) // hop + 1], dtype: float32}
attrs:
  length: {type: int, default: 400, minimum: 1}
  hop: {type: int, default: 160, minimum: 1}
compute: |
  y[b, f] = sqrt(sum(x[b, f * hop + k] ** 2 for k in range(length)) / length)
