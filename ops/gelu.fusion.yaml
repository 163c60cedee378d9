fusion: gelu_onnx
doc: The exact GELU, with its product taken in any order, or as ONNX's own node.
framework: onnx
graph: |
  # The numeric check decides whether the constants are right.
  step = Add(Erf(Div(x, _) | Mul(x, _)), 1)
  y = (Mul(Mul(x, step), 0.5) | Mul(Mul(x, 0.5), step) | Mul(x, Mul(step, 0.5))
       | Gelu(x, approximate="none"))
result: {type: Gelu}
---
fusion: gelu_tensorflow
doc: tf.nn.gelu in its exact form, which later releases write with Erfc.
framework: tensorflow
graph: |
  error = Erf(RealDiv(x, _) | Mul(x, _))
  step = AddV2(error, 1) | Add(error, 1) | Erfc(Mul(Neg(x), _))
  y = Mul(Mul(x, 0.5), step) | Mul(Mul(x, step), 0.5) | Mul(x, Mul(step, 0.5))
result: {type: NpugenGelu}
