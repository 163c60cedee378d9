op: discounted_returns
doc: Each step's reward plus the discounted return of the next, unless its episode is done.
inputs:
  reward: {shape: [T, E], dtype: float32}
  done: {shape: [T, E], dtype: bool}
outputs:
  gain: {shape: [T, E], dtype: reward}
attrs:
  gamma: {type: float, default: 0.99, minimum: 0, maximum: 1}
grad: true
compute: |
  gain[t, e] = reward[t, e] + (gamma * gain[t + 1, e] if t < T - 1 and not done[t, e] else 0)
examples:
  - inputs: {reward: [[1], [2], [4], [8]], done: [[false], [true], [false], [false]]}
    attrs: {gamma: 0.5}
    outputs: {gain: [[2], [2], [8], [8]]}
