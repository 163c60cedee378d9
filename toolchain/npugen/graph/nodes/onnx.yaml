# yaml-language-server: $schema=../../../../schemas/nodes.schema.json
# What ONNX's node types compute. docs/fusion.md says how to add one.

# Arithmetic
Add: {inputs: [a, b], commutative: true, formula: a + b}
Sub: {inputs: [a, b], formula: a - b}
Mul: {inputs: [a, b], commutative: true, formula: a * b}
Div:
  inputs: [a, b]
  formula: |
    (a / b if is_float(a) else a // b if is_unsigned(a) else
     a // b + 1 if a % b != 0 and (a < 0) != (b < 0) else a // b)
Pow:
  inputs: [x, y]
  formula: cast(power(x, y), dtype(x))
Neg: {inputs: [x], formula: -x}
Abs: {inputs: [x], formula: abs(x)}
Sign:
  inputs: [x]
  formula: |
    rest = abs(x) if is_float(x) else x
    min(x, 1) if is_unsigned(x) else 1 if x > 0 else -1 if x < 0 else rest
Reciprocal: {inputs: [x], formula: 1 / x}
Sum: {inputs: ["*terms"], commutative: true, formula: "fold('add', terms)"}
# ONNX Runtime multiplies by the reciprocal.
Mean: {inputs: ["*terms"], commutative: true, formula: "fold('add', terms) * (1 / len(terms))"}
Min: {inputs: ["*terms"], commutative: true, formula: "fold('min', terms)"}
Max: {inputs: ["*terms"], commutative: true, formula: "fold('max', terms)"}
# A bound that is left out is the type's largest finite value.
Clip:
  inputs: [x, min, max]
  formula: |
    low = -largest(x) if min is None and is_float(x) else min
    high = largest(x) if max is None and is_float(x) else max
    raised = x if low is None else at_least(x, low)
    raised if high is None else at_most(raised, high)
Floor: {inputs: [x], formula: floor(x)}
Ceil: {inputs: [x], formula: ceil(x)}
Round: {inputs: [x], formula: round(x)}
Sqrt: {inputs: [x], formula: sqrt(x)}
Exp: {inputs: [x], formula: exp(x)}
Log: {inputs: [x], formula: log(x)}
Sin: {inputs: [x], formula: sin(x)}
Cos: {inputs: [x], formula: cos(x)}
Tan: {inputs: [x], formula: sin(x) / cos(x)}
Tanh: {inputs: [x], formula: tanh(x)}
Erf: {inputs: [x], formula: erf(x)}

# Logic and types
Less: {inputs: [a, b], formula: a < b}
LessOrEqual: {inputs: [a, b], formula: a <= b}
Greater: {inputs: [a, b], formula: a > b}
GreaterOrEqual: {inputs: [a, b], formula: a >= b}
Equal: {inputs: [a, b], commutative: true, formula: a == b}
And: {inputs: [a, b], commutative: true, formula: a and b}
Or: {inputs: [a, b], commutative: true, formula: a or b}
Xor: {inputs: [a, b], commutative: true, formula: a != b}
Not: {inputs: [x], formula: not x}
IsNaN: {inputs: [x], formula: isnan(x)}
Where:
  inputs: [condition, a, b]
  formula: where(condition, a, b)
Identity: {inputs: [x], formula: x}
Cast:
  inputs: [x]
  attrs: {to: null, saturate: 1, round_mode: up}
  formula: cast(x, to)
CastLike:
  inputs: [x, model]
  attrs: {saturate: 1, round_mode: up}
  formula: cast(x, dtype(model))

# Activations
Relu: {inputs: [x], formula: "at_least(x, 0)"}
LeakyRelu: {inputs: [x], attrs: {alpha: 0.01}, formula: alpha * x if x < 0 else x}
PRelu: {inputs: [x, slope], formula: slope * x if x < 0 else x}
ThresholdedRelu: {inputs: [x], attrs: {alpha: 1.0}, formula: x if x > alpha else 0}
Elu: {inputs: [x], attrs: {alpha: 1.0}, formula: alpha * expm1(x) if x < 0 else x}
# These two give 0 for -0.
Celu: {inputs: [x], attrs: {alpha: 1.0}, formula: alpha * expm1(x / alpha) if x < 0 else abs(x)}
Selu:
  inputs: [x]
  attrs: {alpha: 1.6732632, gamma: 1.050701}
  formula: gamma * (alpha * expm1(x) if x < 0 else abs(x))
Sigmoid: {inputs: [x], formula: sigmoid(x)}
HardSigmoid:
  inputs: [x]
  attrs: {alpha: 0.2, beta: 0.5}
  formula: min(max(alpha * x + beta, 0), 1)
HardSwish: {inputs: [x], formula: "x * min(max(x / 6 + 0.5, 0), 1)"}
Swish: {inputs: [x], attrs: {alpha: 1.0}, formula: x * sigmoid(alpha * x)}
Softplus: {inputs: [x], formula: "max(x, 0) + log1p(exp(-abs(x)))"}
Softsign: {inputs: [x], formula: x / (1 + abs(x))}
Mish: {inputs: [x], formula: "x * tanh(max(x, 0) + log1p(exp(-abs(x))))"}
Gelu:
  inputs: [x]
  attrs: {approximate: none}
  formula: |
    is_exact = approximate == 'none'
    step = erf(x * 0.5 ** 0.5) if is_exact else tanh((2 / pi) ** 0.5 * (x + 0.044715 * x ** 3))
    0.5 * x * (1 + step)

# Reductions. No axes means all of them, unless `noop_with_empty_axes`.
ReduceSum: &reduction
  inputs: [x, axes]
  static: [axes]
  attrs: {axes: [], keepdims: 1, noop_with_empty_axes: 0}
  formula: sum(x, axes if len(axes) or noop_with_empty_axes else None, keepdims)
ReduceProd:
  <<: *reduction
  formula: prod(x, axes if len(axes) or noop_with_empty_axes else None, keepdims)
ReduceMax:
  <<: *reduction
  formula: amax(x, axes if len(axes) or noop_with_empty_axes else None, keepdims)
ReduceMin:
  <<: *reduction
  formula: amin(x, axes if len(axes) or noop_with_empty_axes else None, keepdims)
# The mean of nothing is 0 in ONNX Runtime.
ReduceMean:
  <<: *reduction
  formula: |
    over = axes if len(axes) or noop_with_empty_axes else None
    total = sum(x if is_float(x) else cast(x, uint64 if is_unsigned(x) else int64), over, keepdims)
    n = at_least_one(count(x, over))
    total / n if is_float(x) else cast((total + (n - 1) if total < 0 else total) // n, dtype(x))
ReduceL1:
  <<: *reduction
  formula: sum(abs(x), axes if len(axes) or noop_with_empty_axes else None, keepdims)
ReduceL2:
  <<: *reduction
  formula: |
    squares = (x if is_float(x) else cast(x, float64)) ** 2
    norm = sqrt(sum(squares, axes if len(axes) or noop_with_empty_axes else None, keepdims))
    cast(norm, dtype(x))
ReduceSumSquare:
  <<: *reduction
  formula: sum(x ** 2, axes if len(axes) or noop_with_empty_axes else None, keepdims)
ArgMax: &position
  inputs: [x]
  attrs: {axis: 0, keepdims: 1, select_last_index: 0}
  formula: unsupported('it takes the last of equals') if select_last_index else argmax(x, axis, keepdims)
ArgMin:
  <<: *position
  formula: unsupported('it takes the last of equals') if select_last_index else argmin(x, axis, keepdims)
GlobalAveragePool:
  inputs: [x]
  formula: sum(x, range(2, rank(x))) / count(x, range(2, rank(x)))
GlobalMaxPool:
  inputs: [x]
  formula: amax(x, range(2, rank(x)))

# Normalisation
Softmax:
  - until: 12
    inputs: [x]
    attrs: {axis: 1}
    formula: |
      over = range(axis % rank(x), rank(x))
      e = exp(x - amax(x, over))
      e / sum(e, over)
  - inputs: [x]
    attrs: {axis: -1}
    formula: |
      e = exp(x - amax(x, axis))
      e / sum(e, axis)
LogSoftmax:
  - until: 12
    inputs: [x]
    attrs: {axis: 1}
    formula: |
      over = range(axis % rank(x), rank(x))
      shifted = x - amax(x, over)
      shifted - log(sum(exp(shifted), over))
  - inputs: [x]
    attrs: {axis: -1}
    formula: |
      shifted = x - amax(x, axis)
      shifted - log(sum(exp(shifted), axis))
LayerNormalization:
  inputs: [x, scale, bias]
  attrs: {axis: -1, epsilon: 1.0e-5, stash_type: 1}
  formula: |
    over = range(axis % rank(x), rank(x))
    mean = sum(x, over) / count(x, over)
    centred = x - mean
    inverse = rsqrt(sum(centred ** 2, over) / count(x, over) + epsilon)
    scaled = centred * inverse * scale
    scaled if bias is None else scaled + bias, mean, inverse
RMSNormalization:
  inputs: [x, scale]
  attrs: {axis: -1, epsilon: 1.0e-5, stash_type: 1}
  formula: |
    over = range(axis % rank(x), rank(x))
    x * rsqrt(sum(x ** 2, over) / count(x, over) + epsilon) * scale
InstanceNormalization:
  inputs: [x, scale, bias]
  attrs: {epsilon: 1.0e-5}
  formula: |
    over = range(2, rank(x))
    spread = range(1, rank(x) - 1)
    centred = x - sum(x, over) / count(x, over)
    inverse = rsqrt(sum(centred ** 2, over) / count(x, over) + epsilon)
    centred * inverse * expand_dims(scale, spread) + expand_dims(bias, spread)
BatchNormalization:
  inputs: [x, scale, bias, mean, variance]
  attrs: {epsilon: 1.0e-5, momentum: 0.9, training_mode: 0}
  formula: |
    spread = unsupported('it is in training mode') if training_mode else range(1, rank(x) - 1)
    gain = expand_dims(scale * rsqrt(variance + epsilon), spread)
    (x - expand_dims(mean, spread)) * gain + expand_dims(bias, spread)

# Products
MatMul: {inputs: [a, b], heavy: true, formula: "matmul(a, b)"}
Gemm:
  inputs: [a, b, c]
  attrs: {alpha: 1.0, beta: 1.0, transA: 0, transB: 0}
  heavy: true
  formula: |
    product = alpha * matmul(flip_matrices(a) if transA else a, flip_matrices(b) if transB else b)
    product if c is None or number(beta) == 0 else product + beta * c

# Moving elements
Transpose: {inputs: [x], attrs: {perm: null}, formula: "transpose(x, perm)"}
Unsqueeze: {inputs: [x, axes], static: [axes], formula: "expand_dims(x, axes)"}
Squeeze:
  inputs: [x, axes]
  static: [axes]
  formula: squeeze(x, None if axes is None or len(axes) == 0 else axes)
Reshape:
  inputs: [x, shape]
  static: [shape]
  attrs: {allowzero: 0}
  formula: reshape(x, shape, not allowzero)
Flatten:
  inputs: [x]
  attrs: {axis: 1}
  formula: reshape(x, [fold('mul', [1] + shape(x)[:axis]), fold('mul', [1] + shape(x)[axis:])])
Expand: {inputs: [x, shape], static: [shape], formula: "broadcast(x, shape)"}
Slice:
  inputs: [x, starts, ends, axes, steps]
  static: [starts, ends, axes, steps]
  formula: slice(x, starts, ends, axes, steps)
Split:
  inputs: [x, split]
  static: [split]
  attrs: {axis: 0, num_outputs: null}
  formula: split(x, axis, split, outputs, num_outputs is None)
Concat: {inputs: ["*parts"], attrs: {axis: null}, formula: "concat(parts, axis)"}
Gather: {inputs: [x, indices], attrs: {axis: 0}, formula: "take(x, indices, axis)"}

# Shapes
Shape:
  inputs: [x]
  attrs: {start: 0, end: null}
  shape_only: true
  formula: vector(shape(x)[start:end])
Size: {inputs: [x], shape_only: true, formula: "vector(fold('mul', [1] + shape(x)))"}
Range:
  inputs: [start, limit, delta]
  static: [start, limit, delta]
  formula: arange(start, limit, delta)
ConstantOfShape:
  inputs: [shape]
  static: [shape]
  attrs: {value: null}
  formula: broadcast(cast(0, float32) if value is None else reshape(value, []), shape)
