op: huber_loss
doc: Each row's mean error, which counts squared below 1 and as it is above.
inputs:
  guess: {shape: [M, N], dtype: float32}
  truth: {shape: [M, N], dtype: guess}
outputs:
  loss: {shape: [M], dtype: guess}
compute: |
  miss[i, j] = abs(guess[i, j] - truth[i, j])
  loss[i] = sum(0.5 * miss[i, k] ** 2 if miss[i, k] < 1 else miss[i, k] - 0.5 for k in N) / N
