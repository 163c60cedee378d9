op: swiglu
doc: The SiLU of `gate`, times `up`.
inputs:
  gate: {shape: [...], dtype: [float32, bfloat16]}
  up: {shape: [...], dtype: gate}
outputs:
  y: {shape: [...], dtype: gate}
grad: true
compute: |
  y[...] = gate[...] * sigmoid(gate[...]) * up[...]
examples:
  - inputs: {gate: [0, 1, 100], up: [5, 2, 0.5]}
    outputs: {y: [0, 1.46211716, 50]}
