fusion: gelu_onnx
doc: The exact GELU, with its product taken in any order, or as ONNX's own node.
framework: onnx
graph: |
  # The numeric check decides whether the constants are right.
  step = Add(Erf(Div(x, _) | Mul(x, _)), 1)
  y = (Mul(Mul(x, step), 0.5) | Mul(Mul(x, 0.5), step) | Mul(x, Mul(step, 0.5))
       | Gelu(x, approximate="none"))
result: {type: Gelu}
