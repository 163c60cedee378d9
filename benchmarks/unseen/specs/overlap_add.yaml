op: overlap_add
doc: A waveform from windowed frames that overlap by half.
inputs:
  frames: {shape: [F, 2 * H], dtype: float32}
  window: {shape: [2 * H], dtype: float32}
outputs:
  y: {shape: [F - 1, H], dtype: float32}
compute: |
  y[f, t] = frames[f, H + t] * window[H + t] + frames[f + 1, t] * window[t]
