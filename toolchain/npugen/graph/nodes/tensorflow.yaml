# yaml-language-server: $schema=../../../../schemas/nodes.schema.json
# What TensorFlow's node types compute. docs/fusion.md says how to add one.

# Arithmetic
Add|AddV2: {inputs: [a, b], commutative: true, formula: a + b}
AddN: {inputs: ["*terms"], commutative: true, formula: "fold('add', terms)"}
Sub: {inputs: [a, b], formula: a - b}
Mul: {inputs: [a, b], commutative: true, formula: a * b}
RealDiv|Div:
  inputs: [a, b]
  formula: |
    (a / b if is_float(a) else a // b if is_unsigned(a) else
     a // b + 1 if a % b != 0 and (a < 0) != (b < 0) else a // b)
DivNoNan: {inputs: [a, b], formula: "where(b == 0, 0, a / b)"}
FloorDiv: {inputs: [a, b], formula: floor(a / b) if is_float(a) else a // b}
# A remainder of zero has the sign of `a`, where Python's has that of `b`.
FloorMod: {inputs: [a, b], formula: 0 * a - (0 - a % b) if is_float(a) else a % b}
Pow: {inputs: [x, y], formula: "power(x, y)"}
SquaredDifference: {inputs: [a, b], commutative: true, formula: (a - b) ** 2}
Minimum: {inputs: [a, b], commutative: true, formula: "min(a, b)"}
Maximum: {inputs: [a, b], commutative: true, formula: "max(a, b)"}
ClipByValue: {inputs: [x, low, high], formula: "at_least(at_most(x, high), low)"}
BiasAdd:
  inputs: [x, bias]
  attrs: {data_format: NHWC}
  formula: x + (bias if data_format == 'NHWC' else expand_dims(bias, range(1, rank(x) - 1)))
Neg: {inputs: [x], formula: -x}
Abs: {inputs: [x], formula: abs(x)}
Sign:
  inputs: [x]
  formula: |
    rest = abs(x) if is_float(x) else x
    min(x, 1) if is_unsigned(x) else 1 if x > 0 else -1 if x < 0 else rest
Square: {inputs: [x], formula: x ** 2}
Reciprocal|Inv: {inputs: [x], formula: 1 / x}
Floor: {inputs: [x], formula: floor(x)}
Ceil: {inputs: [x], formula: ceil(x)}
Round|Rint: {inputs: [x], formula: round(x) if is_float(x) else x}
Sqrt: {inputs: [x], formula: sqrt(x)}
Rsqrt: {inputs: [x], formula: rsqrt(x)}
Exp: {inputs: [x], formula: exp(x)}
Expm1: {inputs: [x], formula: expm1(x)}
Log: {inputs: [x], formula: log(x)}
Log1p: {inputs: [x], formula: log1p(x)}
Sin: {inputs: [x], formula: sin(x)}
Cos: {inputs: [x], formula: cos(x)}
Tan: {inputs: [x], formula: tan(x)}
Asin: {inputs: [x], formula: asin(x)}
Acos: {inputs: [x], formula: acos(x)}
Atan: {inputs: [x], formula: atan(x)}
Sinh: {inputs: [x], formula: sinh(x)}
Cosh: {inputs: [x], formula: cosh(x)}
Asinh: {inputs: [x], formula: asinh(x)}
Acosh: {inputs: [x], formula: acosh(x)}
Atanh: {inputs: [x], formula: atanh(x)}
Atan2: {inputs: [y, x], formula: "atan2(y, x)"}
Tanh: {inputs: [x], formula: tanh(x)}
Erf: {inputs: [x], formula: erf(x)}
Erfc: {inputs: [x], formula: erfc(x)}

# Logic and types
Less: {inputs: [a, b], formula: a < b}
LessEqual: {inputs: [a, b], formula: a <= b}
Greater: {inputs: [a, b], formula: a > b}
GreaterEqual: {inputs: [a, b], formula: a >= b}
Equal: {inputs: [a, b], attrs: {incompatible_shape_error: true}, commutative: true, formula: a == b}
NotEqual:
  inputs: [a, b]
  attrs: {incompatible_shape_error: true}
  commutative: true
  formula: a != b
LogicalAnd: {inputs: [a, b], commutative: true, formula: a and b}
LogicalOr: {inputs: [a, b], commutative: true, formula: a or b}
LogicalNot: {inputs: [x], formula: not x}
IsNan: {inputs: [x], formula: isnan(x)}
IsInf: {inputs: [x], formula: isinf(x)}
BitwiseAnd: {inputs: [a, b], commutative: true, formula: a & b}
BitwiseOr: {inputs: [a, b], commutative: true, formula: a | b}
BitwiseXor: {inputs: [a, b], commutative: true, formula: a ^ b}
Invert: {inputs: [x], formula: ~x}
SelectV2:
  inputs: [condition, a, b]
  formula: where(condition, a, b)
Select:
  inputs: [condition, a, b]
  formula: where(expand_dims(condition, range(rank(condition), rank(a))), a, b)
Identity|StopGradient|Snapshot: {inputs: [x], formula: x}
Cast:
  inputs: [x]
  attrs: {DstT: null, Truncate: false}
  formula: unsupported('it truncates') if Truncate else cast(x, DstT)

# Activations
Relu: {inputs: [x], formula: "max(x, 0)"}
Relu6: {inputs: [x], formula: "min(max(x, 0), 6)"}
LeakyRelu: {inputs: [x], attrs: {alpha: 0.2}, formula: x if x > 0 else alpha * x}
Elu: {inputs: [x], formula: expm1(x) if x < 0 else x}
Selu:
  inputs: [x]
  formula: 1.7580993408473768 * expm1(x) if x < 0 else 1.0507009873554805 * x
Sigmoid: {inputs: [x], formula: sigmoid(x)}
Softplus: {inputs: [x], formula: "max(x, 0) + log1p(exp(-abs(x)))"}
Softsign: {inputs: [x], formula: x / (1 + abs(x))}
Softmax:
  inputs: [x]
  formula: |
    e = exp(x - amax(x, -1))
    e / sum(e, -1)
LogSoftmax:
  inputs: [x]
  formula: |
    shifted = x - amax(x, -1)
    shifted - log(sum(exp(shifted), -1))

# Reductions
Sum: &reduction
  inputs: [x, axes]
  static: [axes]
  attrs: {keep_dims: false}
  formula: sum(x, axes, keep_dims)
Prod: {<<: *reduction, formula: "prod(x, axes, keep_dims)"}
Max: {<<: *reduction, formula: "amax(x, axes, keep_dims)"}
Min: {<<: *reduction, formula: "amin(x, axes, keep_dims)"}
Mean:
  <<: *reduction
  formula: |
    total = sum(x if is_float(x) else cast(x, uint64 if is_unsigned(x) else int64), axes, keep_dims)
    n = count(x, axes)
    total / n if is_float(x) else cast((total + (n - 1) if total < 0 else total) // n, dtype(x))
# These two pass over NaN.
ArgMax: &position
  inputs: [x, axis]
  static: [axis]
  attrs: {output_type: null}
  formula: |
    position = argmax(if_nan(x, -inf), axis, False)
    cast(position, int64 if output_type is None else output_type)
ArgMin:
  <<: *position
  formula: |
    position = argmin(if_nan(x, inf), axis, False)
    cast(position, int64 if output_type is None else output_type)
Cumsum: &running
  inputs: [x, axis]
  static: [axis]
  attrs: {exclusive: false, reverse: false}
  formula: prefix('sum', x, axis, exclusive, reverse)
Cumprod: {<<: *running, formula: "prefix('prod', x, axis, exclusive, reverse)"}
TopKV2:
  inputs: [x, k]
  static: [k]
  attrs: {sorted: true, index_type: null}
  formula: |
    best = ranking(x, k, -1, True) if sorted else unsupported('the host chooses its order')
    take_along(x, best, -1, False), cast(best, index_type or int32)

# Images. TensorFlow's CPU kernels take them with the channels last.
MaxPool|MaxPool3D:
  inputs: [x]
  attrs: &pooling {ksize: null, strides: null, padding: null, data_format: NHWC, explicit_paddings: null}
  formula: |
    window = channels_last_window(data_format, strides, None, padding)
    move_axis(pool('max', move_axis(x, -1, 1), ksize[1:-1], window), 1, -1)
AvgPool|AvgPool3D:
  inputs: [x]
  attrs: *pooling
  formula: |
    window = channels_last_window(data_format, strides, None, padding)
    image = move_axis(x, -1, 1)
    move_axis(pool('sum', image, ksize[1:-1], window) / pooled_count(image, ksize[1:-1], window, 0), 1, -1)
ResizeBilinear:
  inputs: [x, size]
  static: [size]
  attrs: &resizing {align_corners: false, half_pixel_centers: false}
  formula: |
    coordinates = 'align_corners' if align_corners else 'half_pixel' if half_pixel_centers else 'asymmetric'
    resize(cast(x, float32), Resampler('linear', coordinates), None, size, [1, 2])
ResizeNearestNeighbor:
  inputs: [x, size]
  static: [size]
  attrs: *resizing
  formula: |
    coordinates = 'tf_half_pixel_for_nn' if half_pixel_centers else 'asymmetric'
    resampler = Resampler('nearest', 'align_corners', 'round_prefer_ceil') if align_corners else Resampler('nearest', coordinates)
    resize(x, resampler, None, size, [1, 2])

# Contractions
Einsum: {inputs: ["*terms"], attrs: {equation: null}, contraction: true, formula: "einsum(equation, terms)"}
Conv2D|Conv3D:
  inputs: [x, filter]
  attrs: &convolving
    {strides: null, dilations: null, padding: null, data_format: NHWC, explicit_paddings: null, use_cudnn_on_gpu: true}
  contraction: true
  formula: |
    window = channels_last_window(data_format, strides, dilations, padding)
    weight = transpose(filter, [-1, -2] + range(rank(x) - 2))
    groups = static(shape(x)[-1]) // static(shape(weight)[1])
    move_axis(convolve(move_axis(x, -1, 1), weight, None, window, groups), 1, -1)
DepthwiseConv2dNative:
  inputs: [x, filter]
  attrs: *convolving
  contraction: true
  formula: |
    window = channels_last_window(data_format, strides, dilations, padding)
    weight = transpose(reshape(filter, [static(n) for n in shape(filter)[:2]] + [1, -1]), [3, 2, 0, 1])
    move_axis(convolve(move_axis(x, -1, 1), weight, None, window, static(shape(filter)[2])), 1, -1)
MatMul:
  inputs: [a, b]
  attrs: {transpose_a: false, transpose_b: false, grad_a: false, grad_b: false}
  contraction: true
  formula: matmul(transpose(a) if transpose_a else a, transpose(b) if transpose_b else b)
BatchMatMul|BatchMatMulV2:
  inputs: [a, b]
  attrs: {adj_x: false, adj_y: false, grad_x: false, grad_y: false}
  contraction: true
  formula: matmul(flip_matrices(a) if adj_x else a, flip_matrices(b) if adj_y else b)

# Moving elements
Transpose: {inputs: [x, perm], static: [perm], formula: "transpose(x, perm)"}
ExpandDims: {inputs: [x, axis], static: [axis], formula: "expand_dims(x, axis)"}
Squeeze:
  inputs: [x]
  attrs: {squeeze_dims: []}
  formula: squeeze(x, squeeze_dims if len(squeeze_dims) else None)
Reshape: {inputs: [x, shape], static: [shape], formula: "reshape(x, shape)"}
BroadcastTo: {inputs: [x, shape], static: [shape], formula: "broadcast(x, shape)"}
Pack:
  inputs: ["*parts"]
  attrs: {axis: 0}
  formula: concat([expand_dims(part, axis) for part in parts], axis)
Unpack:
  inputs: [x]
  attrs: {axis: 0, num: null}
  formula: "[squeeze(part, axis) for part in split(x, axis, [1 for _ in range(num)], num)]"
ConcatV2: {inputs: ["*parts", axis], static: [axis], formula: "concat(parts, axis)"}
Split:
  inputs: [axis, x]
  static: [axis]
  attrs: {num_split: null}
  formula: split(x, axis, None, num_split, True)
SplitV:
  inputs: [x, lengths, axis]
  static: [lengths, axis]
  attrs: {num_split: null}
  formula: split(x, axis, lengths, num_split)
Slice:
  inputs: [x, begin, size]
  static: [begin, size]
  formula: slice(x, begin, where(size < 0, 2 ** 31 - 1, begin + size))
StridedSlice:
  inputs: [x, begin, end, strides]
  static: [begin, end, strides]
  attrs: {begin_mask: 0, end_mask: 0, ellipsis_mask: 0, new_axis_mask: 0, shrink_axis_mask: 0}
  formula: |
    masks = [begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask]
    strided_slice(x, begin, end, strides, masks)
GatherV2:
  inputs: [x, indices, axis]
  static: [axis]
  attrs: {batch_dims: 0}
  positions: true
  formula: unsupported('it has batch axes') if batch_dims else take(x, indices, axis)
GatherNd:
  inputs: [x, indices]
  attrs: &checked {bad_indices_policy: ""}
  positions: true
  formula: take_tuples(x, indices)
TensorScatterUpdate: &scatter
  inputs: [x, indices, updates]
  attrs: *checked
  positions: true
  formula: put_tuples(x, indices, updates, 'none')
TensorScatterAdd: {<<: *scatter, formula: "put_tuples(x, indices, updates, 'add')"}
Pad|PadV2: {inputs: [x, paddings, value], static: [paddings], formula: "pad(x, transpose(paddings), None, 'constant', value)"}
MirrorPad:
  inputs: [x, paddings]
  static: [paddings]
  attrs: {mode: null}
  formula: pad(x, transpose(paddings), None, 'reflect' if mode == 'REFLECT' else 'symmetric')
Tile: {inputs: [x, multiples], static: [multiples], formula: "tile(x, multiples)"}
OneHot:
  inputs: [indices, depth, "on", "off"]
  static: [depth]
  attrs: {axis: -1}
  formula: |
    hot = expand_dims(indices, axis)
    where(positions(hot, axis, depth) == hot, on, off)

# Shapes
Shape:
  inputs: [x]
  attrs: {out_type: null}
  shape_only: true
  formula: cast(vector(shape(x)), int32 if out_type is None else out_type)
Size:
  inputs: [x]
  attrs: {out_type: null}
  shape_only: true
  formula: cast(vector(fold('mul', [1] + shape(x))), int32 if out_type is None else out_type)
Rank: {inputs: [x], shape_only: true, formula: "cast(rank(x), int32)"}
Range:
  inputs: [start, limit, delta]
  static: [start, limit, delta]
  formula: arange(start, limit, delta)
Fill:
  inputs: [shape, value]
  static: [shape]
  attrs: {index_type: null}
  formula: broadcast(value, shape)
ZerosLike: {inputs: [x], formula: "broadcast(cast(0, dtype(x)), shape(x))"}
OnesLike: {inputs: [x], formula: "broadcast(cast(1, dtype(x)), shape(x))"}
