# Between them, these operators have every feature that a host must carry.
op: affine
doc: Optional inputs, broadcasting, and every type of attribute.
inputs:
  x: {shape: [..., N], dtype: [float32, float64]}
  weight: {shape: [N], dtype: x, optional: true, default: 1}
  bias: {shape: [..., N], dtype: x, optional: true, default: 0.5}
outputs:
  y: {shape: [..., N], dtype: x}
attrs:
  gain: {type: float, default: 0.1}
  shift: {type: int, default: 0, minimum: 0}
  negate: {type: bool, default: false}
  pair: {type: list_float, length: 2, default: [0, 0]}
  extra: {type: list_int, default: [0], doc: "Only \"the first\" counts */ {{ ??/"}
  cap: {type: float, default: .inf}
requires: [shift < 1000]
compute: |
  v[..., j] = x[..., j] * weight[j] * gain + bias[..., j] + shift + pair[0] - pair[1] + extra[0]
  y[..., j] = min(-v[..., j] if negate else v[..., j], cap)
---
op: row_peak
doc: Two outputs of different dtypes.
inputs:
  x: {shape: [..., N], dtype: float32}
outputs:
  index: {shape: [...], dtype: int64}
  value: {shape: [...], dtype: x}
compute: |
  index[...], value[...] = argmax((k, x[..., k]) for k in N)
---
op: lookup
inputs:
  table: {shape: [V, D], dtype: float32}
  ids: {shape: [M], dtype: int64}
outputs:
  y: {shape: [M, D], dtype: table}
compute: |
  y[i, j] = table[ids[i], j]
---
op: thin
doc: An output size that depends on an attribute with no default, and a number for an input.
inputs:
  x: {shape: [M, N], dtype: float32}
  scale: {scalar: true, dtype: x}
outputs:
  y: {shape: [M, (N + step - 1) // step], dtype: x}
attrs:
  step: {type: int, minimum: 1}
compute: |
  y[i, j] = x[i, j * step] * scale
---
op: outer_sum
doc: Inputs that broadcast along their listed axes.
inputs:
  a: {shape: [M, N], dtype: int32, broadcast: true}
  b: {shape: [M, N], dtype: a, broadcast: true}
outputs:
  y: {shape: [M, N], dtype: a}
compute: |
  y[i, j] = a[i, j] + b[i, j]
---
op: head
doc: An output size that depends on a value.
inputs:
  x: {shape: [N], dtype: float32}
  size: {shape: [1], dtype: int64, value_depend: true}
outputs:
  y: {shape: ["size[0]"], dtype: x}
compute: |
  y[i] = x[i]
---
op: choose
doc: Every dtype, in five binaries.
inputs:
  first: {shape: [...], dtype: bool}
  a: &any
    shape: [...]
    dtype: [uint8, int8, bool, uint16, int16, float16, bfloat16, uint32, int32, float32, uint64, int64, float64]
    dtype_for_bin_query: [uint8, uint8, bool, uint16, uint16, uint16, uint16, uint32, uint32, uint32, uint64, uint64, uint64]
  b: *any
outputs:
  y: *any
compute: |
  y[...] = a[...] if first[...] else b[...]
---
op: awkward
doc: Names that mean something in C, Python or a host, and defaults that are hard to spell.
inputs:
  self: {shape: [], dtype: [float32, float64]}
  name: {shape: [], dtype: self, optional: true}
  int: {shape: [], dtype: self}
  Int: {shape: [L], dtype: int32, scalar_list: true, optional: true}
outputs:
  EOF: {shape: [], dtype: self}
attrs:
  T: {type: int, default: -3}
  print: {type: list_float, default: [-.inf, 1e300], length: 2}
  none: {type: list_int, default: [], length: L}
compute: |
  EOF = self + name + int + T + (1 if print[0] < 0 else 0) + sum(none[k] * Int[k] for k in L)
