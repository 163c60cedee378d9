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
Mod:
  inputs: [a, b]
  attrs: {fmod: 0}
  formula: |
    (a % b if not fmod or is_unsigned(a) else fmod(a, b) if is_float(a) else
     a % b - b if a % b != 0 and (a < 0) != (b < 0) else a % b)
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
Expm1: {inputs: [x], formula: expm1(x)}
Log1p: {inputs: [x], formula: log1p(x)}
Tan: {inputs: [x], formula: tan(x)}
Asin: {inputs: [x], formula: asin(x)}
Acos: {inputs: [x], formula: acos(x)}
Atan: {inputs: [x], formula: atan(x)}
Sinh: {inputs: [x], formula: sinh(x)}
Cosh: {inputs: [x], formula: cosh(x)}
Asinh: {inputs: [x], formula: asinh(x)}
Acosh: {inputs: [x], formula: acosh(x)}
Atanh: {inputs: [x], formula: atanh(x)}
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
IsInf:
  inputs: [x]
  attrs: {detect_negative: 1, detect_positive: 1}
  formula: |
    (isinf(x) if detect_negative and detect_positive else x == inf if detect_positive else
     x == -inf if detect_negative else x > inf)
BitwiseAnd: {inputs: [a, b], commutative: true, formula: a & b}
BitwiseOr: {inputs: [a, b], commutative: true, formula: a | b}
BitwiseXor: {inputs: [a, b], commutative: true, formula: a ^ b}
BitwiseNot: {inputs: [x], formula: ~x}
BitShift: {inputs: [x, n], attrs: {direction: null}, formula: x << n if direction == 'LEFT' else x >> n}
Where:
  inputs: [condition, a, b]
  formula: where(condition, a, b)
Identity: {inputs: [x], formula: x}
Dropout:
  inputs: [x, ratio, training_mode]
  static: [ratio, training_mode]
  attrs: {seed: null, is_test: 1}
  formula: |
    is_random = not training_mode is None and number(training_mode)
    kept = unsupported('it is in training mode') if is_random else x
    kept if outputs == 1 else [kept, cast(full(x, shape(x), 1), bool)]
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
Shrink:
  inputs: [x]
  attrs: {bias: 0.0, lambd: 0.5}
  formula: cast(x + bias if x < -lambd else x - bias if x > lambd else 0, dtype(x))
Gelu|GeGLU:
  inputs: [x, gated]
  attrs: {approximate: none}
  formula: |
    is_exact = approximate == 'none'
    step = erf(x * 0.5 ** 0.5) if is_exact else tanh((2 / pi) ** 0.5 * (x + 0.044715 * x ** 3))
    y = 0.5 * x * (1 + step)
    y if gated is None else y * gated
SwiGLU: {inputs: [x, gated], attrs: {alpha: 1.0}, formula: x * sigmoid(alpha * x) * gated}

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
ReduceLogSum:
  <<: *reduction
  formula: log(sum(x, axes if len(axes) or noop_with_empty_axes else None, keepdims))
ReduceLogSumExp:
  <<: *reduction
  formula: logsumexp(x, axes if len(axes) or noop_with_empty_axes else None, keepdims)
ArgMax: &position
  inputs: [x]
  attrs: {axis: 0, keepdims: 1, select_last_index: 0}
  formula: |
    backwards = slice(x, [-1], [-2 ** 63], [axis], [-1]) if select_last_index else None
    (shape(x)[axis] - 1 - argmax(backwards, axis, keepdims) if select_last_index else
     argmax(x, axis, keepdims))
ArgMin:
  <<: *position
  formula: |
    backwards = slice(x, [-1], [-2 ** 63], [axis], [-1]) if select_last_index else None
    (shape(x)[axis] - 1 - argmin(backwards, axis, keepdims) if select_last_index else
     argmin(x, axis, keepdims))
Hardmax:
  - until: 12
    inputs: [x]
    attrs: {axis: 1}
    formula: |
      last = -1 if axis % rank(x) == rank(x) - 1 else unsupported('it spans several axes')
      cast(positions(x, last) == argmax(x, last), dtype(x))
  - inputs: [x]
    attrs: {axis: -1}
    formula: cast(positions(x, axis) == argmax(x, axis), dtype(x))
CumSum: &running
  inputs: [x, axis]
  static: [axis]
  attrs: {exclusive: 0, reverse: 0}
  formula: prefix('sum', x, axis, exclusive, reverse)
CumProd: {<<: *running, formula: "prefix('prod', x, axis, exclusive, reverse)"}
LogCumSumExp: {inputs: [x], attrs: {axis: 0}, formula: "prefix('logsumexp', x, axis)"}
TopK:
  inputs: [x, k]
  static: [k]
  attrs: {axis: -1, largest: 1, sorted: 1}
  formula: |
    best = ranking(x, k, axis, largest) if sorted else unsupported('the host chooses its order')
    take_along(x, best, axis, False), best

# Pools
MaxPool:
  inputs: [x]
  attrs: &pooling
    {kernel_shape: null, strides: null, dilations: null, pads: null, auto_pad: NOTSET, ceil_mode: 0,
     storage_order: 0, count_include_pad: 0, p: 2}
  formula: |
    window = Window(strides, dilations, pads, auto_pad, ceil_mode)
    y = pool('max', x, kernel_shape, window)
    y if outputs == 1 else [y, pooled_positions(x, kernel_shape, window, storage_order)]
AveragePool:
  inputs: [x]
  attrs: *pooling
  formula: |
    window = Window(strides, dilations, pads, auto_pad, ceil_mode)
    pool('sum', x, kernel_shape, window) / pooled_count(x, kernel_shape, window, count_include_pad)
LpPool:
  inputs: [x]
  attrs: *pooling
  formula: |
    window = Window(strides, dilations, pads, auto_pad, ceil_mode)
    pool('sum', abs(x) ** p, kernel_shape, window) ** (1 / p)
MaxUnpool:
  inputs: [x, indices, output_shape]
  static: [output_shape]
  positions: true
  attrs: {kernel_shape: null, strides: null, pads: null}
  formula: unpool(x, indices, kernel_shape, Window(strides, None, pads), output_shape)
GlobalLpPool:
  inputs: [x]
  attrs: {p: 2}
  formula: sum(abs(x) ** p, range(2, rank(x))) ** (1 / p)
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
GroupNormalization:
  inputs: [x, scale, bias]
  attrs: {epsilon: 1.0e-5, num_groups: null, stash_type: 1}
  formula: |
    over = range(2, rank(x) + 1)
    grouped = group_channels(x, num_groups)
    mean = sum(grouped, over) / count(grouped, over)
    inverse = rsqrt(sum((grouped - mean) ** 2, over) / count(grouped, over) + epsilon)
    normal = (x - per_channel(squeeze(mean, over), x)) * per_channel(squeeze(inverse, over), x)
    normal * per_channel(scale, x) + per_channel(bias, x)
MeanVarianceNormalization:
  inputs: [x]
  attrs: {axes: [0, 2, 3], epsilon: 1.0e-9}
  formula: |
    centred = x - sum(x, axes) / count(x, axes)
    centred / (sqrt(sum(centred ** 2, axes) / count(x, axes)) + epsilon)
LpNormalization:
  inputs: [x]
  attrs: {axis: -1, p: 2}
  formula: |
    norm = sum(abs(x), axis) if p == 1 else sqrt(sum(x ** 2, axis))
    where(norm == 0, 0, x / norm)
LRN:
  inputs: [x]
  attrs: {alpha: 0.0001, beta: 0.75, bias: 1.0, size: null}
  formula: |
    rest = [0 for _ in range(rank(x) - 2)]
    window = Window(None, None, [(size - 1) // 2] + rest + [size // 2] + rest)
    squares = pool('sum', expand_dims(x ** 2, 1), [size] + [1 for _ in rest], window)
    x / (bias + alpha / size * squeeze(squares, 1)) ** beta

# Losses
NegativeLogLikelihoodLoss:
  inputs: [x, target, weight]
  positions: true
  attrs: &loss {ignore_index: null, reduction: mean}
  formula: class_loss(x, target, weight, ignore_index, reduction)
SoftmaxCrossEntropyLoss:
  inputs: [x, target, weight]
  positions: true
  attrs: *loss
  formula: |
    shifted = x - amax(x, 1)
    logs = shifted - log(sum(exp(shifted), 1))
    class_loss(logs, target, weight, ignore_index, reduction), logs

# Contractions
MatMul: {inputs: [a, b], contraction: true, formula: "matmul(a, b)"}
Gemm:
  inputs: [a, b, c]
  attrs: {alpha: 1.0, beta: 1.0, transA: 0, transB: 0}
  contraction: true
  formula: |
    product = alpha * matmul(flip_matrices(a) if transA else a, flip_matrices(b) if transB else b)
    product if c is None or number(beta) == 0 else product + beta * c
GroupedMatMul:
  inputs: [x, weights, groups, bias]
  attrs: {transB: 0}
  contraction: true
  positions: true
  formula: |
    picked = take(flip_matrices(weights) if transB else weights, groups, 0)
    y = einsum('mk,mskn->msn', [x, picked])
    y if bias is None else y + take(bias, groups, 0)
Einsum: {inputs: ["*terms"], attrs: {equation: null}, contraction: true, formula: "einsum(equation, terms)"}
Conv:
  inputs: [x, weight, bias]
  attrs: &convolving
    {kernel_shape: null, strides: null, dilations: null, pads: null, auto_pad: NOTSET, group: 1}
  contraction: true
  formula: convolve(x, weight, bias, Window(strides, dilations, pads, auto_pad), group)
ConvTranspose:
  inputs: [x, weight, bias]
  attrs: {<<: *convolving, output_padding: null, output_shape: null}
  contraction: true
  formula: |
    window = Window(strides, dilations, pads, auto_pad)
    convolve_transposed(x, weight, bias, window, group, output_padding, output_shape)
DeformConv:
  inputs: [x, weight, offset, bias, mask]
  attrs: {<<: *convolving, offset_group: 1}
  contraction: true
  formula: |
    y = convolve_deformed(x, weight, offset, mask, Window(strides, dilations, pads), group, offset_group)
    y if bias is None else y + per_channel(bias, y)
CausalConvWithState:
  inputs: [x, weight, bias, past]
  attrs: {dilation: 1, activation: none}
  contraction: true
  formula: |
    held = (static(shape(weight)[2]) - 1) * dilation
    whole = pad(x, [held, 0], [2]) if past is None else concat([past, x], 2)
    z = convolve(whole, weight, bias, Window(None, [dilation]), static(shape(x)[1]))
    z if activation == 'none' else z * sigmoid(z), pad(whole, [-shape(x)[2], 0], [2])
DFT:
  - until: 19
    inputs: [x, dft_length]
    static: [dft_length]
    attrs: {axis: 1, inverse: 0, onesided: 0}
    contraction: true
    formula: dft(x, axis, dft_length, inverse, onesided)
  - inputs: [x, dft_length, axis]
    static: [dft_length, axis]
    attrs: {axis: -2, inverse: 0, onesided: 0}
    contraction: true
    formula: dft(x, axis, dft_length, inverse, onesided)
STFT:
  inputs: [x, frame_step, window, frame_length]
  static: [frame_step, frame_length]
  attrs: {onesided: 1}
  contraction: true
  formula: dft(frames(x, frame_step, frame_length, window), 2, None, 0, onesided)

# Attention. A query that may see no key gives zeros.
Attention:
  inputs: [q, k, v, mask, past_key, past_value, lengths]
  attrs:
    {is_causal: 0, q_num_heads: null, kv_num_heads: null, scale: null, softcap: 0.0, softmax_precision: null,
     qk_matmul_output_mode: 0, left_window_size: -1, right_window_size: -1}
  contraction: true
  formula: |
    queries = split_heads(q, q_num_heads)
    new_keys = split_heads(k, kv_num_heads)
    new_values = split_heads(v, kv_num_heads)
    keys = new_keys if past_key is None else concat([past_key, new_keys], 2)
    values = new_values if past_value is None else concat([past_value, new_values], 2)
    product = matmul(queries, flip_matrices(share_heads(keys, queries)))
    scores = product * (static(shape(queries)[3]) ** -0.5 if scale is None else scale)
    capped = scores if number(softcap) == 0 else softcap * tanh(scores / softcap)
    biased = capped if mask is None else capped + mask_bias(mask, scores)
    seen = visible(scores, past_key, lengths, is_causal, left_window_size, right_window_size)
    masked = biased if seen is None else where(seen, biased, -inf)
    peak = amax(masked, -1)
    e = exp(masked - peak)
    p = e / sum(e, -1)
    mixed = matmul(p, share_heads(values, queries))
    is_open = mask is None and seen is None
    y = mixed if is_open else where(peak == -inf, 0, mixed)
    shown = [scores, capped, masked, p if is_open else where(peak == -inf, 0, p)]
    y if rank(q) == 4 else join_heads(y), keys, values, shown[qk_matmul_output_mode]
RotaryEmbedding:
  inputs: [x, cos, sin, position_ids]
  attrs: {num_heads: null, rotary_embedding_dim: 0, interleaved: 0}
  positions: true
  formula: |
    heads = split_heads(x, num_heads)
    width = static(shape(heads)[3])
    half = (rotary_embedding_dim or width) // 2
    turn = [expand_dims(t if position_ids is None else take(t, position_ids, 0), 1) for t in [cos, sin]]
    a = slice(heads, [0], [2 * half if interleaved else half], [3], [1 + interleaved])
    b = slice(heads, [1 if interleaved else half], [2 * half], [3], [1 + interleaved])
    parts = [turn[0] * a - turn[1] * b, turn[1] * a + turn[0] * b]
    rest = [slice(heads, [2 * half], [width], [3])] if 2 * half < width else []
    y = concat(([interleave(parts)] if interleaved else parts) + rest, 3)
    y if rank(x) == 4 else join_heads(y)

# Recurrent cells
RNN:
  inputs: [x, w, r, b, lengths, h]
  attrs: &cell {hidden_size: null, direction: forward, layout: 0, activations: null, clip: null}
  contraction: true
  positions: true
  formula: recur('rnn', x, [w, r, b, None], lengths, [h], direction, layout, activations or ['Tanh'], clip)
GRU:
  inputs: [x, w, r, b, lengths, h]
  attrs: {<<: *cell, linear_before_reset: 0}
  contraction: true
  positions: true
  formula: |
    kind = 'gru_resetting_late' if linear_before_reset else 'gru'
    recur(kind, x, [w, r, b, None], lengths, [h], direction, layout, activations or ['Sigmoid', 'Tanh'], clip)
LSTM:
  inputs: [x, w, r, b, lengths, h, c, peepholes]
  attrs: {<<: *cell, input_forget: 0}
  contraction: true
  positions: true
  formula: |
    kind = unsupported('it couples two gates') if input_forget else 'lstm'
    functions = activations or ['Sigmoid', 'Tanh', 'Tanh']
    recur(kind, x, [w, r, b, peepholes], lengths, [h, c], direction, layout, functions, clip)

# Quantisation
QuantizeLinear:
  inputs: [x, scale, zero]
  attrs: {axis: 1, block_size: 0, output_dtype: 0, precision: 0, saturate: 1}
  formula: |
    steps = round(cast(x, dtype(scale)) / per_axis(scale, x, axis, block_size))
    to = (output_dtype or uint8) if zero is None else dtype(zero)
    saturate(steps + per_axis(zero, x, axis, block_size), to)
DequantizeLinear:
  inputs: [x, scale, zero]
  attrs: {axis: 1, block_size: 0, output_dtype: 0}
  formula: |
    steps = cast(less_zero_point(x, zero, axis, block_size), float32)
    cast(steps * per_axis(scale, x, axis, block_size), output_dtype or dtype(scale))
DynamicQuantizeLinear:
  inputs: [x]
  formula: |
    low = min(amin(x, None, False), 0)
    high = max(amax(x, None, False), 0)
    scale = where(high == low, 1, (high - low) / 255)
    zero = round(min(max(0 - low / scale, 0), 255))
    saturate(round(x / scale) + zero, uint8), scale, cast(zero, uint8)
MatMulInteger:
  inputs: [a, b, a_zero, b_zero]
  contraction: true
  formula: matmul(less_zero_point(a, a_zero, -2), less_zero_point(b, b_zero, -1))
QLinearMatMul:
  inputs: [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero]
  contraction: true
  formula: |
    total = matmul(less_zero_point(a, a_zero, -2), less_zero_point(b, b_zero, -1))
    scale = per_axis(a_scale, a, -2) * per_axis(b_scale, b, -1) / per_axis(y_scale, a, -2)
    saturate(round(cast(total, float32) * scale) + per_axis(y_zero, a, -2), dtype(y_zero))
ConvInteger:
  inputs: [x, weight, x_zero, weight_zero]
  attrs: *convolving
  contraction: true
  formula: |
    window = Window(strides, dilations, pads, auto_pad)
    convolve(less_zero_point(x, x_zero, 1), less_zero_point(weight, weight_zero, 0), None, window, group)
QLinearConv:
  inputs: [x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias]
  attrs: *convolving
  contraction: true
  formula: |
    window = Window(strides, dilations, pads, auto_pad)
    total = convolve(less_zero_point(x, x_zero, 1), less_zero_point(weight, weight_zero, 0), bias, window, group)
    scale = per_axis(x_scale, x, 1) * per_axis(weight_scale, x, 1) / per_axis(y_scale, x, 1)
    saturate(round(cast(total, float32) * scale) + per_axis(y_zero, x, 1), dtype(y_zero))

# Resampling
Upsample: &upsampling
  inputs: [x, scales]
  static: [scales]
  attrs: {mode: nearest}
  formula: resize(x, Resampler(mode), scales)
Resize:
  - {<<: *upsampling, until: 10, formula: "resize(x, Resampler(mode, 'asymmetric', 'simple'), scales)"}
  - inputs: [x, roi, scales, sizes]
    static: [roi, scales, sizes]
    attrs:
      {mode: nearest, coordinate_transformation_mode: half_pixel, nearest_mode: round_prefer_floor, axes: null,
       cubic_coeff_a: -0.75, exclude_outside: 0, antialias: 0, extrapolation_value: 0.0, keep_aspect_ratio_policy: stretch}
    formula: |
      resampler = Resampler(mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a,
                            exclude_outside, antialias, extrapolation_value)
      resize(x, resampler, scales, sizes, axes, keep_aspect_ratio_policy, roi)
GridSample:
  inputs: [x, grid]
  attrs: {mode: linear, padding_mode: zeros, align_corners: 0}
  formula: grid_sample(x, grid, mode, padding_mode, align_corners)
AffineGrid:
  inputs: [theta, size]
  static: [size]
  attrs: {align_corners: 0}
  formula: affine_grid(theta, size, align_corners)
RoiAlign:
  - until: 15
    inputs: [x, rois, images]
    positions: true
    attrs: &cells {mode: avg, output_height: 1, output_width: 1, sampling_ratio: 0, spatial_scale: 1.0}
    formula: roi_align(x, rois, images, mode, [output_height, output_width], sampling_ratio, spatial_scale, False)
  - inputs: [x, rois, images]
    positions: true
    attrs: {<<: *cells, coordinate_transformation_mode: half_pixel}
    formula: |
      is_centred = coordinate_transformation_mode == 'half_pixel'
      roi_align(x, rois, images, mode, [output_height, output_width], sampling_ratio, spatial_scale, is_centred)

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
Tile: {inputs: [x, repeats], static: [repeats], formula: "tile(x, repeats)"}
Pad:
  inputs: [x, pads, value, axes]
  static: [pads, axes]
  attrs: {mode: constant}
  formula: pad(x, pads, axes, mode, value)
CenterCropPad: {inputs: [x, shape], static: [shape], attrs: {axes: null}, formula: "crop_or_pad(x, shape, axes)"}
DepthToSpace:
  inputs: [x]
  attrs: &blocks {blocksize: null, mode: DCR}
  formula: depth_to_space(x, blocksize, mode == 'CRD')
SpaceToDepth: {inputs: [x], attrs: *blocks, formula: "space_to_depth(x, blocksize, mode == 'CRD')"}
Col2Im:
  inputs: [x, image_shape, block_shape]
  static: [image_shape, block_shape]
  attrs: {strides: null, dilations: null, pads: null}
  formula: columns_to_image(x, image_shape, block_shape, Window(strides, dilations, pads))
Trilu:
  inputs: [x, k]
  attrs: {upper: 1}
  formula: |
    diagonal = positions(x, -2) if k is None else positions(x, -2) + reshape(k, [])
    where(positions(x, -1) >= diagonal if upper else positions(x, -1) <= diagonal, x, False if dtype(x) is bool else 0)
EyeLike:
  inputs: [x]
  attrs: {dtype: null, k: 0}
  formula: cast(positions(x, 1) == positions(x, 0) + k, dtype or dtype(x))

# Gathers and scatters
Gather: {inputs: [x, indices], attrs: {axis: 0}, positions: true, formula: "take(x, indices, axis)"}
GatherElements: {inputs: [x, indices], attrs: {axis: 0}, positions: true, formula: "take_along(x, indices, axis)"}
GatherND: {inputs: [x, indices], attrs: {batch_dims: 0}, positions: true, formula: "take_tuples(x, indices, batch_dims)"}
Scatter|ScatterElements:
  inputs: [x, indices, updates]
  attrs: {axis: 0, reduction: none}
  positions: true
  formula: put_along(x, indices, updates, axis, reduction)
ScatterND:
  inputs: [x, indices, updates]
  attrs: {reduction: none}
  positions: true
  formula: put_tuples(x, indices, updates, reduction)
TensorScatter:
  inputs: [cache, update, starts]
  attrs: {axis: -2, mode: linear}
  positions: true
  formula: put_rows(cache, update, starts, axis, mode == 'circular')
ReverseSequence:
  inputs: [x, lengths]
  attrs: {batch_axis: 1, time_axis: 0}
  positions: true
  formula: reverse_sequences(x, lengths, batch_axis, time_axis)
OneHot:
  inputs: [indices, depth, values]
  static: [depth]
  attrs: {axis: -1}
  formula: |
    hot = expand_dims(from_start(cast(indices, int64), static(depth)), axis)
    where(positions(hot, axis, depth) == hot, element(values, 1, 0), element(values, 0, 0))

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
