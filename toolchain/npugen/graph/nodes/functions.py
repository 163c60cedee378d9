"""The functions that the tables' formulas call, on arrays and on symbolic tensors alike."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied, Unsupported
from npugen.graph.nodes import sizes, symbolic
from npugen.graph.nodes.sizes import Size, Sum
from npugen.graph.nodes.symbolic import Tensor
from npugen.runtime.dtypes import DType

# Exporters write "to the end" as a bound at least this large.
FAR = 2**31 - 1
_erf = np.frompyfunc(math.erf, 1, 1)

# Each is also a function or an operator of the compute language.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg")
    },
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "sqrt", "tanh", "sin", "cos")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "isnan", "where")},
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "min": np.minimum,
    "max": np.maximum,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.asarray(_erf(x), np.result_type(x)),
}
_ON_SIZES = {"add", "sub", "mul", "neg"}


def elementwise(function: str, *values: Any) -> Any:
    if any(isinstance(value, Tensor) for value in values):
        return symbolic.elementwise(function, *values)
    if function not in _ON_SIZES:
        values = tuple(map(_concrete, values))
    return ELEMENTWISE[function](*values)


def _has_sizes(value: Any) -> bool:
    return isinstance(value, Sum) or getattr(value, "dtype", None) == np.dtype(object)


def _concrete(value: Any) -> Any:
    return np.asarray(value, object).astype(np.int64) if _has_sizes(value) else value


def _listed(values: Any) -> list[Size]:
    if isinstance(values, Tensor):
        raise Unsupported("its axes, bounds or shape are computed at run time")
    return [sizes.resolve(value) for value in np.asarray(values, object).flat]


def _axes(axes: Any, rank: int) -> tuple[int, ...]:
    listed = range(rank) if axes is None else [int(axis) for axis in _listed(axes)]
    if not all(-rank <= axis < rank for axis in listed):
        raise Misapplied(f"a tensor of rank {rank} has no axes {list(listed)}")
    return tuple(axis % rank for axis in listed)


def dtype(x: Any) -> DType | None:
    if isinstance(x, Tensor):
        return x.dtype
    return DType.INT64 if _has_sizes(x) else DType(np.asarray(x).dtype.name)


def is_float(x: Any) -> bool:
    found = dtype(x)
    return found is None or found.is_float


def cast(x: Any, to: Any) -> Any:
    if not isinstance(to, DType):
        raise Unsupported(f"npugen has no dtype {to}")
    if _has_sizes(x):
        return x if to.is_integer else symbolic.cast(symbolic.as_tensor(x), to)
    return symbolic.cast(x, to) if isinstance(x, Tensor) else np.asarray(x).astype(to.numpy)


def shape(x: Any) -> list[Size]:
    return list(x.shape)


def vector(values: Any) -> Any:
    """Sizes as a tensor. It holds objects where some are symbolic."""
    array = np.asarray(values, object)
    return array if any(isinstance(each, Sum) for each in array.flat) else array.astype(np.int64)


def count(x: Any, axes: Any = None) -> Any:
    """How many elements a reduction over `axes` takes."""
    factors = [x.shape[axis] for axis in _axes(axes, x.ndim)]
    if len(factors) > 1 and any(isinstance(size, Sum) for size in factors):
        return reduce(partial(symbolic.elementwise, "mul"), factors)
    return math.prod(factors)


def _reduction(reducer: str, x: Any, axes: Any, keep: Any = True) -> Any:
    axes = tuple(sorted(set(_axes(axes, x.ndim))))
    result: Any
    if isinstance(x, Tensor):
        result = symbolic.reduction(reducer, x, axes) if axes else x
    elif reducer.startswith("arg"):
        result = getattr(np, reducer)(x, axes[0], keepdims=True)
    else:
        own = dtype(x) or DType.FLOAT64
        limit = {"max": {"initial": own.lowest}, "min": {"initial": own.highest}}.get(reducer, {})
        result = np.asarray(getattr(np, reducer)(x, axes, keepdims=True, **limit), x.dtype)
    return result if keep else squeeze(result, axes)


def transpose(x: Any, perm: Any = None) -> Any:
    order = _axes(perm, x.ndim)[:: -1 if perm is None else 1]
    if sorted(order) != list(range(x.ndim)):
        raise Misapplied(f"{list(order)} is no order of {x.ndim} axes")
    return (symbolic if isinstance(x, Tensor) else np).transpose(x, order)


def expand_dims(x: Any, axes: Any) -> Any:
    added = _axes(axes, x.ndim + len(_listed(axes)))
    return (symbolic if isinstance(x, Tensor) else np).expand_dims(x, added)


def squeeze(x: Any, axes: Any = None) -> Any:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if int(size) == 1]
    return (symbolic if isinstance(x, Tensor) else np).squeeze(x, _axes(axes, x.ndim))


def reshape(x: Any, to: Any, zero_copies: Any = False) -> Any:
    new = [x.shape[k] if zero_copies and n == 0 else n for k, n in enumerate(_listed(to))]
    return symbolic.reshape(x, new) if isinstance(x, Tensor) else x.reshape([*map(int, new)])


def broadcast(x: Any, to: Any) -> Any:
    new = _listed(to)
    if isinstance(x, Tensor) or any(isinstance(size, Sum) for size in new):
        return symbolic.broadcast(symbolic.as_tensor(x), new)
    return np.broadcast_to(x, np.broadcast_shapes(np.shape(x), tuple(map(int, new))))


def _window(x: Any, axis: int, start: Size, length: Size, step: int = 1) -> Any:
    if isinstance(x, Tensor):
        return symbolic.window(x, axis, start, length, step)
    return np.take(x, int(start) + step * np.arange(int(length)), axis)


def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    """Python's slices, with the bounds clamped to each axis."""
    starts, ends = _listed(starts), _listed(ends)
    axes = _axes(range(len(starts)) if axes is None else axes, x.ndim)
    steps = [1] * len(starts) if steps is None else [int(step) for step in _listed(steps)]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        to_end = sizes.is_same(end, size) or (isinstance(end, int) and end >= FAR)
        if (start, step) == (0, 1) and to_end:
            continue
        if sizes.is_static(size):
            taken = range(int(size))[int(start) : int(end) : step]
            x = _window(x, axis, taken.start, len(taken), step)
        elif step == 1 and int(start) >= 0 and (to_end or int(end) < 0):
            x = _window(x, axis, start, size - start + (0 if to_end else end))
        else:
            raise Unsupported("its bounds may be clamped by a size that is only known at run time")
    return x


def split(x: Any, axis: Any, lengths: Any, parts: int) -> list[Any]:
    """Pieces of the given lengths, where -1 is the rest, or `parts` pieces as even as can be."""
    (axis,) = _axes(axis, x.ndim)
    if lengths is None:
        size = int(x.shape[axis])
        most = -(-size // parts)
        lengths = [builtins.max(0, builtins.min(most, size - k * most)) for k in range(parts)]
    lengths = _listed(lengths)
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.shape[axis] - sum(lengths) - 1
    sizes.equate(sum(lengths), x.shape[axis])
    starts = accumulate(lengths, initial=0)
    return [_window(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


def concat(parts: Sequence[Any], axis: Any) -> Any:
    (axis,) = _axes(axis, parts[0].ndim)
    if any(isinstance(part, Tensor) for part in parts):
        return symbolic.concat([symbolic.as_tensor(part) for part in parts], axis)
    return np.concatenate(parts, axis)


def take(x: Any, positions: Any, axis: Any) -> Any:
    """A negative position counts from the end."""
    (axis,) = _axes(axis, x.ndim)
    if not isinstance(positions, Tensor) and not isinstance(x, Tensor):
        return np.asarray(np.take(x, _concrete(positions), axis), x.dtype)
    if isinstance(positions, Tensor) or np.size(positions) != 1:
        return symbolic.take(symbolic.as_tensor(x), symbolic.as_tensor(positions), axis)
    position = int(_listed(positions)[0])
    if sizes.is_static(x.shape[axis]):
        # With its size written out, a record such as a box is loaded whole.
        int(x.shape[axis])
    one = squeeze(_window(x, axis, position + (x.shape[axis] if position < 0 else 0), 1), axis)
    return expand_dims(one, range(axis, axis + np.ndim(positions)))


def strided_slice(x: Any, begin: Any, end: Any, strides: Any, masks: Sequence[int]) -> Any:
    """TensorFlow's subscripts. The masks are begin, end, ellipsis, new axis and shrink."""
    items = list(zip(_listed(begin), _listed(end), map(int, _listed(strides)), strict=True))
    flags = [[mask >> k & 1 for mask in masks] for k in range(len(items))]
    covered = x.ndim - sum(not (ellipsis or new) for _, _, ellipsis, new, _ in flags)
    axis = 0
    for (start, stop, step), flag in zip(items, flags, strict=True):
        open_start, open_stop, ellipsis, new, shrink = flag
        if ellipsis:
            axis += covered
        elif shrink and not new:
            x = take(x, start, axis)
        else:
            start = (0 if step > 0 else FAR) if open_start else start
            stop = (FAR if step > 0 else -FAR) if open_stop else stop
            x = expand_dims(x, axis) if new else slice_(x, start, stop, axis, step)
            axis += 1
    return x


def matmul(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return np.matmul(a, b)
    if b.ndim == 1:
        return _reduction("sum", elementwise("mul", a, b), -1, False)
    rows = expand_dims(b, -3) if a.ndim > 1 else b
    return _reduction("sum", elementwise("mul", expand_dims(a, -1), rows), -2, False)


def arange(start: Any, stop: Any, step: Any) -> Any:
    if any(isinstance(value, Tensor) for value in (start, stop, step)):
        raise Unsupported("its bounds are computed at run time")
    return np.arange(*(_concrete(value) for value in (start, stop, step)), dtype=start.dtype)


def unsupported(reason: str) -> Any:
    raise Unsupported(reason)


def _fold(function: str, values: Sequence[Any]) -> Any:
    return reduce(partial(elementwise, function), values)


# These leave each element where it is, or only ask about types.
POINTWISE: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, name) for name in ELEMENTWISE},
    **{function.__name__: function for function in (cast, dtype, is_float, unsupported)},
    "fold": _fold,
}
# These do the same at every size.
SIZE_BLIND: dict[str, Callable[..., Any]] = {
    **POINTWISE,
    **{name: partial(_reduction, name) for name in ("sum", "prod", "argmax", "argmin")},
    **{function.__name__: function for function in (count, transpose, expand_dims, matmul, len)},
    "amax": partial(_reduction, "max"),
    "amin": partial(_reduction, "min"),
    "flip_matrices": lambda x: transpose(x, [*range(x.ndim - 2), -1, -2]),
    "rank": lambda x: x.ndim,
    "range": lambda *bounds: list(range(*map(int, bounds))),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **SIZE_BLIND,
    **{function.__name__: function for function in (shape, vector, squeeze, reshape, broadcast)},
    **{function.__name__: function for function in (split, concat, take, strided_slice, arange)},
    "slice": slice_,
}
