op: log_partition
doc: The normaliser of a linear-chain CRF.
inputs:
  emissions: {shape: [B, T, S], dtype: float32}
  transitions: {shape: [S, S], dtype: emissions}
outputs:
  y: {shape: [B], dtype: emissions}
compute: |
  alpha[b, j] = emissions[b, 0, j]
  for t in range(1, T):
      alpha[b, j] = emissions[b, t, j] + logsumexp(alpha[b, i] + transitions[i, j] for i in S)
  y[b] = logsumexp(alpha[b, j] for j in S)
