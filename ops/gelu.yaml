op: gelu
doc: The Gaussian error linear unit, in its exact form.
inputs:
  x: {shape: [...], dtype: [float32, float16]}
outputs:
  y: {shape: [...], dtype: x}
grad: true
compute: |
  y[...] = 0.5 * x[...] * (1 + erf(x[...] * sqrt(0.5)))
examples:
  - inputs: {x: [-1, 0, 1]}
    outputs: {y: [-0.15865525, 0, 0.84134475]}
