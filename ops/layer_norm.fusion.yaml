fusion: layer_norm_tensorflow
doc: tf.nn.moments followed by tf.nn.batch_normalization, over the last axis.
framework: tensorflow
scopes:
  moments:
    - ops: {Mean: 2, SquaredDifference: 1}
    # Later releases correct the variance by the mean of the differences.
    - ops: {Mean: 3, Square: 2, Maximum: 1}
  batchnorm:
    ops: {Rsqrt: 1, Mul: 3, Sub: 1, Add|AddV2: 2}
match: [moments, batchnorm]
result:
  type: NpugenLayerNorm
  inputs:
    moments/mean: [0, skip]
    batchnorm/mul_1: [0, skip]
    batchnorm/mul: [skip, 1]
    batchnorm/sub: [2, skip]
  outputs:
    batchnorm/add_1: [0]
  attrs:
    epsilon: {node: batchnorm/add, constant_input: 1}
---
fusion: layer_norm_keras
doc: Keras 3's LayerNormalization over the last axis, which has no batchnorm scope.
framework: tensorflow
graph: |
  mean = Mean(x, axes=[-1], keep_dims=true)
  held = StopGradient(mean) | mean
  shifted = Sub(x, held)
  spread = Mean(SquaredDifference(x, held) | Square(shifted), axes=[-1], keep_dims=true)
  # Later releases of TensorFlow correct the variance by the mean of the differences.
  drift = Mean(shifted, axes=[-1], keep_dims=true)
  variance = Maximum(Sub(spread, Square(drift)), 0) | spread
  inverse = Rsqrt(AddV2(variance, epsilon))
  gain = Mul(inverse, Reshape(gamma, _) | gamma) | inverse
  bias = Reshape(beta, _) | beta
  scaled = Mul(Sub(x, mean), gain)
  # Earlier releases of Keras scale the input and the mean apart.
  offset = Mul(Neg(mean), gain)
  y = AddV2(scaled, bias) | scaled | AddV2(Mul(x, gain), AddV2(offset, bias) | offset)
result: {type: NpugenLayerNorm}
---
fusion: layer_norm_onnx
doc: Layer norm over the last axis, spelled out or as ONNX's own node.
framework: onnx
graph: |
  centred = Sub(x, ReduceMean(x, axes=[-1], keepdims=1))
  # Some exporters take the mean and subtract it a second time for the variance.
  again = centred | Sub(x, ReduceMean(x, axes=[-1], keepdims=1))
  variance = ReduceMean(Pow(again, 2) | Mul(again, again), axes=[-1], keepdims=1)
  deviation = Sqrt(Add(variance, epsilon))
  normal = Div(centred, deviation) | Mul(centred, Reciprocal(deviation) | Div(1, deviation))
  scaled = Mul(normal, gamma)
  y = (Add(scaled, beta) | scaled | normal
       | LayerNormalization(x, gamma, beta | None, axis=-1, epsilon=epsilon))
result: {type: LayerNorm}
