"""Sorting a few values by a network of comparisons, which lanes can run side by side."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from npugen.ir.arith.algebra import add, call, cast, constant, number, replace_in, select, sub
from npugen.ir.expr import DESCENDING, TRUE, Expr, Ranked, Reduction, Var
from npugen.passes.substitution import Instantiation
from npugen.runtime.dtypes import DType
from npugen.simplify.engine import Context

_MOST_VALUES = 32


def use_network(node: Expr, context: Context) -> Expr | None:
    """The comparisons that no rank needs are no part of the result, and so are never made."""
    if not isinstance(node, Ranked):
        return None
    over = node.order.reduction
    extents = [constant(sub(axis.stop, axis.start)) or 0 for axis in over.axes]
    is_few = min(extents) > 0 and math.prod(extents) <= _MOST_VALUES
    if not is_few or over.when is not TRUE or len(over.values) > 1:
        return None
    items = [_item(over, steps) for steps in itertools.product(*map(range, extents))]
    # A float's minimum and maximum would take several instructions each, to make NaN the largest.
    bits = 8 * node.dtype.itemsize if node.dtype.is_float else 0
    values = [call(f"sort_key{bits}", x) if bits else x for x in items]
    values = _sorted([_sorted([[x] for x in run]) for run in _runs(values, extents[-1])])
    reverse = over.reducer.name == DESCENDING
    found, *others = values[::-1] if reverse else values
    for rank, value in enumerate(others, 1):
        found = select(call("eq", node.rank, rank), value, found)
    if not bits:
        return found
    zero = _stable_zero(items, node.rank, reverse)
    return call("unless_zero", call(f"from_key{bits}", found), zero)


def _stable_zero(items: Sequence[Expr], rank: Expr, reverse: bool) -> Expr:
    """The item of that rank, if it is a zero. The keys put -0 first, but zeros keep their order."""
    zero, left = number(items[0].dtype, 0), cast(DType.INT32, rank)
    for item in items:
        is_before = call("not", call("le", item, zero)) if reverse else call("lt", item, zero)
        left = sub(left, cast(DType.INT32, is_before))
    found: Expr = zero
    for item in items:
        is_zero = call("eq", item, zero)
        found = select(call("and", is_zero, call("ge", left, number(DType.INT32, 0))), item, found)
        left = sub(left, cast(DType.INT32, is_zero))
    return found


def _item(over: Reduction, steps: Sequence[int]) -> Expr:
    place: dict[Var, Expr] = {}
    for axis, step in zip(over.axes, steps, strict=True):
        place[axis.var] = add(replace_in(axis.start, place), step)
    return Instantiation(place)(over.values[0])


def _runs(values: list[Expr], length: int) -> list[list[Expr]]:
    """Each row of a window is sorted by itself, so that neighbouring windows share that work."""
    return [values[at : at + length] for at in range(0, len(values), length)]


def _sorted(runs: list[list[Expr]]) -> list[Expr]:
    half = len(runs) // 2
    return _merged(_sorted(runs[:half]), _sorted(runs[half:])) if half else runs[0]


def _merged(a: list[Expr], b: list[Expr]) -> list[Expr]:
    """Batcher's odd-even merge."""
    if not a or not b:
        return a or b
    if len(a) == len(b) == 1:
        return [call("min", *a, *b), call("max", *a, *b)]
    (least, *evens), odds = _merged(a[::2], b[::2]), _merged(a[1::2], b[1::2])
    pairs = (_merged(evens[at : at + 1], odds[at : at + 1]) for at in range(len(evens) + 1))
    return [least, *itertools.chain(*pairs)]
