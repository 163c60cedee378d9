fusion: rms_norm_onnx
doc: RMS norm over the last axis, spelled out or as ONNX's own node.
framework: onnx
graph: |
  # Half-precision models take the mean in float32.
  wide = Cast(x, to="float32") | x
  mean_square = ReduceMean(Pow(wide, 2) | Mul(wide, wide), axes=[-1], keepdims=1)
  root = Sqrt(Add(mean_square, epsilon))
  normal = Div(wide | x, root) | Mul(wide | x, Reciprocal(root) | Div(1, root))
  y = (Mul(gamma, normal | Cast(normal)) | normal
       | RMSNormalization(x, gamma, axis=-1, epsilon=epsilon))
result: {type: RmsNorm}
---
fusion: rms_norm_tensorflow
doc: RMS norm over the last axis.
framework: tensorflow
graph: |
  mean_square = Mean(Square(x) | Pow(x, 2) | Mul(x, x), axes=[-1], keep_dims=true)
  padded = AddV2(mean_square, epsilon) | Add(mean_square, epsilon)
  normal = Mul(x, Rsqrt(padded)) | RealDiv(x, Sqrt(padded))
  y = Mul(gamma, normal) | normal
result: {type: NpugenRmsNorm}
