op: window_softmax
doc: The attention weights of each window, from scaled scores and a bias for relative position.
inputs:
  scores: {shape: [W, H, N, N], dtype: float32}
  bias: {shape: [H, N, N], dtype: scores}
outputs:
  y: {shape: [W, H, N, N], dtype: scores}
compute: |
  z[w, h, i, j] = scores[w, h, i, j] * 0.125 + bias[h, i, j]
  peak[w, h, i] = max(z[w, h, i, k] for k in N)
  e[w, h, i, j] = exp(z[w, h, i, j] - peak[w, h, i])
  total[w, h, i] = sum(e[w, h, i, k] for k in N)
  y[w, h, i, j] = e[w, h, i, j] / total[w, h, i]
