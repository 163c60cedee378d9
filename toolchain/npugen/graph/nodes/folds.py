"""The tables' reductions, contractions, prefixes and sorts, on arrays and symbolic tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied
from npugen.graph.nodes import sizes, symbolic
from npugen.graph.nodes.indexing import checked_axes, expand_dims, squeeze, transpose
from npugen.graph.nodes.pointwise import dtype, elementwise
from npugen.graph.nodes.positions import full, gather, grid, guarded
from npugen.graph.nodes.sizes import Size, Sum
from npugen.graph.nodes.symbolic import Prefix, Ranking, Tensor
from npugen.runtime.dtypes import DType

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}


def count(x: Any, axes: Any = None) -> Any:
    """How many elements a reduction over `axes` takes."""
    factors = [x.shape[axis] for axis in checked_axes(axes, x.ndim)]
    if len(factors) > 1 and any(isinstance(size, Sum) for size in factors):
        return reduce(partial(symbolic.elementwise, "mul"), factors)
    return math.prod(factors)


def _identity(reducer: str, x: Any) -> Any:
    own = dtype(x) or DType.FLOAT64
    limits = {"max": own.lowest, "min": own.highest, "logsumexp": -math.inf}
    return limits.get(reducer.removeprefix("arg"), int(reducer == "prod"))


def reduction(reducer: str, x: Any, axes: Any, keep: Any = True, only: Any = None) -> Any:
    """Of the elements where `only` holds, if that is given."""
    if only is not None:
        is_array = not isinstance(x, Tensor)
        # A skipped element must lose even to the least of an integer type.
        x = x.astype(float) if is_array and reducer.startswith("arg") else x
        x = guarded(only, x, _identity(reducer, x) if is_array else None)
    axes = tuple(sorted(set(checked_axes(axes, x.ndim))))
    result: Any
    if not axes:
        result = x
    elif isinstance(x, Tensor):
        result = symbolic.reduction(reducer, x, axes)
    elif reducer.startswith("arg"):
        result = getattr(np, reducer)(x, axes[0], keepdims=True)
    else:
        fold = np.logaddexp.reduce if reducer == "logsumexp" else getattr(np, reducer)
        result = np.asarray(fold(x, axes, keepdims=True, initial=_identity(reducer, x)), x.dtype)
    return result if keep else squeeze(result, axes)


def contraction(a: Any, b: Any, axes: Any, only: Any = None) -> Any:
    """The sum of `a * b` over `axes`. Finite arrays of one rank never hold all those products."""
    is_symbolic = isinstance(a, Tensor) or isinstance(b, Tensor)
    # A zero in `a` leaves a term out only if `b` is finite.
    if is_symbolic or (only is not None and not np.isfinite(b).all()):
        return reduction("sum", elementwise("mul", a, b), axes, False, only)
    a = a if only is None else guarded(only, a, 0)
    shape, summed = np.broadcast_shapes(a.shape, b.shape), checked_axes(axes, a.ndim)
    kept = [k for k in range(a.ndim) if k not in summed]
    operands = [(x.squeeze(), [k for k, n in enumerate(x.shape) if n != 1]) for x in (a, b)]
    long = [k for k in kept if shape[k] != 1]
    result = np.einsum(*operands[0], *operands[1], long, optimize=True)
    return np.reshape(result, [shape[k] for k in kept])


def matmul(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return np.matmul(a, b)
    sizes.equate(a.shape[-1], b.shape[-min(b.ndim, 2)])
    if b.ndim == 1:
        return contraction(a, b, -1)
    return contraction(expand_dims(a, -1), expand_dims(b, -3) if a.ndim > 1 else b, -2)


def einsum(equation: str, operands: Sequence[Any]) -> Any:
    left, arrow, right = equation.replace(" ", "").replace("...", "*").partition("->")
    terms = left.split(",")
    spans = [x.ndim - len(term) + 1 for term, x in zip(terms, operands, strict=True)]
    batch = "".join(map(chr, range(256, 256 + max(spans))))
    terms = [t.replace("*", batch[len(batch) - n :]) for t, n in zip(terms, spans, strict=True)]
    letters = "".join(terms)
    if not arrow:
        right = "*" + "".join(sorted(x for x in letters if x.isascii() and letters.count(x) == 1))
    kept = right.replace("*", "".join(x for x in batch if x in letters))
    order = list(dict.fromkeys(kept + letters))
    *firsts, last = (_aligned(x, term, order) for x, term in zip(operands, terms, strict=True))
    summed = range(len(kept), len(order))
    if not firsts:
        return reduction("sum", last, summed, False)
    return contraction(reduce(partial(elementwise, "mul"), firsts), last, summed)


def _aligned(x: Any, letters: str, order: Sequence[str]) -> Any:
    """With an axis for each letter of `order`. A letter that it has twice takes the diagonal."""
    if len(letters) != x.ndim:
        raise Misapplied(f"a tensor of rank {x.ndim} has {len(letters)} subscripts")
    lengths: dict[str, Size] = {}
    for letter, size in zip(letters, x.shape, strict=True):
        lengths[letter] = sizes.equate(lengths.get(letter, size), size)
    own = list(lengths)
    if len(own) < x.ndim:
        at = grid(x, list(lengths.values()))
        x = gather(x, [at[own.index(letter)] for letter in letters])
    x = transpose(x, [own.index(letter) for letter in order if letter in own])
    return expand_dims(x, [k for k, letter in enumerate(order) if letter not in own])


def prefix(reducer: str, x: Any, axis: Any, is_exclusive: Any = 0, is_reversed: Any = 0) -> Any:
    (axis,) = checked_axes(axis, x.ndim)
    if isinstance(x, Tensor):
        order = {"is_exclusive": bool(is_exclusive), "is_reversed": bool(is_reversed)}
        length = [x.shape[axis]]
        return Prefix(x.shape, x.dtype, [x], reducer=reducer, axis=axis, depends_on=length, **order)
    rows = np.moveaxis(np.flip(x, axis) if is_reversed else x, axis, 0)
    if is_exclusive:
        rows = np.concatenate([np.full_like(rows[:1], _identity(reducer, x)), rows[:-1]])
    result = np.moveaxis(_UFUNCS[reducer].accumulate(rows, dtype=x.dtype), 0, axis)
    return np.flip(result, axis) if is_reversed else result


def ranking(x: Any, ranks: Any, axis: Any, is_descending: Any) -> Any:
    """The positions of the first `ranks` elements in order, and of equal ones the earlier first."""
    (axis,), ranks = checked_axes(axis, x.ndim), int(np.ravel(ranks)[0])
    length = x.shape[axis]
    sizes.require((sizes.minimum(length, ranks), ranks))
    if isinstance(x, Tensor):
        shape = [ranks if k == axis else size for k, size in enumerate(x.shape)]
        falls = bool(is_descending)
        return Ranking(shape, DType.INT64, [x], axis=axis, is_descending=falls, depends_on=[length])
    if is_descending:
        order = np.flip(length - 1 - np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return np.take(order, np.arange(ranks), axis)


def class_loss(logs: Any, target: Any, weight: Any, ignored: int | None, reducer: str) -> Any:
    """The negative of each target's element along the second axis, weighted and reduced."""
    for ours, theirs in zip((logs.shape[0], *logs.shape[2:]), target.shape, strict=True):
        sizes.equate(ours, theirs)
    counts = None if ignored is None else elementwise("ne", target, ignored)
    n, *image = grid(logs, target.shape)
    scale = (
        full(logs, target.shape, 1)
        if weight is None
        else gather(weight, [target], ignored is not None)
    )
    losses = guarded(
        counts, (0 - gather(logs, [n, target, *image], ignored is not None)) * scale, 0
    )
    if reducer == "none":
        return losses
    total = reduction("sum", losses, None, False)
    return (
        total
        if reducer == "sum"
        else total / reduction("sum", guarded(counts, scale, 0), None, False)
    )
