"""Subscripts as tensors, to read and write at. Each function takes arrays or symbolic tensors.

A node that moves elements in a pattern of its own computes its subscripts from a `grid`:

    i, j = grid(x, [rows, columns])
    gather(x, [i // 2, j // 2])
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied
from npugen.graph.nodes import sizes, symbolic
from npugen.graph.nodes.indexing import expand_dims
from npugen.graph.nodes.pointwise import ELEMENTWISE, clip, elementwise, where
from npugen.graph.nodes.sizes import Size
from npugen.graph.nodes.symbolic import Gather, Guard, Iota, Number, Scatter, Tensor, as_tensor


def grid(like: Any, shape: Sequence[Size]) -> list[Any]:
    """The positions along each axis of `shape`, which are symbolic if `like` is."""
    if any((sizes.static_value(size) or 0) < 0 for size in shape):
        raise Misapplied("its result would have a negative size")

    def along(size: Size) -> Any:
        is_symbolic = isinstance(like, Tensor)
        return Iota([size], None, depends_on=[size]) if is_symbolic else np.arange(int(size))

    axes = range(len(shape))
    return [expand_dims(along(shape[axis]), [k for k in axes if k != axis]) for axis in axes]


def full(like: Any, shape: Sequence[Size], value: float) -> Any:
    if isinstance(like, Tensor):
        return Number(shape, like.dtype, value=value, depends_on=shape)
    return np.full([*map(int, shape)], value, like.dtype)


def gather(x: Any, subscripts: Sequence[Any], may_stray: bool = False) -> Any:
    """If the subscripts `may_stray` out of range, the result must be `guarded`."""
    if any(isinstance(each, Tensor) for each in (x, *subscripts)):
        x, *at = map(as_tensor, (x, *subscripts))
        shape = symbolic.broadcast_shapes((), *(each.shape for each in at))
        return Gather(shape, x.dtype, [x, *at], may_stray=may_stray, depends_on=x.shape)
    if not may_stray:
        return np.asarray(x[_checked(x, subscripts)])
    if x.size == 0:
        return np.zeros(np.broadcast_shapes(*map(np.shape, subscripts)), x.dtype)
    return x[tuple(np.clip(at, 0, n - 1) for at, n in zip(subscripts, x.shape, strict=True))]


def scatter(x: Any, subscripts: Sequence[Any], values: Any, function: str | None = None) -> Any:
    """`x` with the values put in, or joined to its elements by an elementwise function."""
    if any(isinstance(each, Tensor) for each in (x, values, *subscripts)):
        x, *rest = map(as_tensor, (x, values, *subscripts))
        lengths = [*x.shape, *symbolic.broadcast_shapes(*(each.shape for each in rest))]
        return Scatter(x.shape, x.dtype, [x, *rest], function=function, depends_on=lengths)
    result, at = np.array(x), _checked(x, subscripts)
    if function is None:
        result[at] = values
    else:
        join: Any = {"add": np.add, "mul": np.multiply}.get(function) or ELEMENTWISE[function]
        join.at(result, at, values)
    return result


def _checked(x: Any, subscripts: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy would count a negative subscript from the end."""
    if len(subscripts) != x.ndim or any(np.min(at, initial=0) < 0 for at in subscripts):
        raise IndexError("a subscript is out of range")
    return tuple(subscripts)


def guarded(condition: Any, value: Any, otherwise: Any) -> Any:
    """A `condition` of None always holds. An `otherwise` of None makes a reduction's filter."""
    if condition is None:
        return value
    if not isinstance(condition, Tensor) and not isinstance(value, Tensor):
        return np.where(condition, value, np.asarray(otherwise).astype(value.dtype))
    operands = [as_tensor(x) for x in (condition, value, otherwise) if x is not None]
    shape = symbolic.broadcast_shapes(*(x.shape for x in operands))
    return Guard(
        shape, operands[1].dtype, operands, function="if" if otherwise is None else "where"
    )


def all_of(conditions: Iterable[Any]) -> Any:
    """None if there are none."""
    given = [condition for condition in conditions if condition is not None]
    return reduce(partial(elementwise, "and"), given) if given else None


def within(at: Any, size: Size) -> Any:
    return (at >= 0) & (at < size)


def from_start(at: Any, size: Size) -> Any:
    """A position that counts from the end where it is negative."""
    return where(at < 0, at + size, at)


def folded(at: Any, size: Size, mode: str) -> Any:
    """A position beyond an axis, brought into it as one of `numpy.pad`'s modes does."""
    if mode in ("edge", "wrap"):
        return clip(at, 0, size - 1) if mode == "edge" else at % size
    period = {"reflect": size * 2 - 2, "symmetric": size * 2}[mode]
    return elementwise("min", at % period, (period - (mode == "symmetric")) - at % period)
