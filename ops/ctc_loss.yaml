op: ctc_loss
doc: Connectionist temporal classification. Minus the log of the probability of each target.
inputs:
  log_probs: {shape: [B, T, C], dtype: float32, sample: {range: [-4, 0]}}
  targets: {shape: [B, S], dtype: int64, sample: {range: [0, C]}}
  frames: {shape: [B], dtype: int64, sample: {range: [0, T + 1]}, doc: How many of the T count.}
  length: {shape: [B], dtype: int64, sample: {range: [0, S + 1]}, doc: How many of the S count.}
outputs:
  loss: {shape: [B], dtype: log_probs}
attrs:
  blank: {type: int, default: 0, minimum: 0}
requires: [blank < C]
locals:
  label: {shape: [B, 2 * S + 1]}
grad: true
compute: |
  def log_sum(u, v, w):
      peak = max(u, v, w, -3e38)
      return peak + log(exp(u - peak) + exp(v - peak) + exp(w - peak))

  label[b, s] = int32(targets[b, s // 2] if s % 2 == 1 and s < 2 * length[b] else blank)
  skips[b, s] = label[b, s] != label[b, max(s - 2, 0)] and s >= 2
  alpha[b, s] = 0.0 if s == 0 else -inf
  for t in T:
      if t < frames[b]:
          alpha[b, s] = log_probs[b, t, label[b, s]] + log_sum(
              alpha[b, s], alpha[b, s - 1] if s >= 1 else -inf, alpha[b, s - 2] if skips[b, s] else -inf
          )
  loss[b] = -log_sum(alpha[b, 2 * length[b]], alpha[b, 2 * length[b] - 1] if length[b] > 0 else -inf, -inf)
examples:
  - inputs: {log_probs: [[[-1, -1], [-1, -1]]], targets: [[1]], frames: [2], length: [1]}
    outputs: {loss: [0.90139]}
