"""Making an operand of a contraction something that micro-kernels can read.

That is any element whose offset is a sum of two parts: one from the depth, and one from the
operand's own axes. Anything else is computed into a local first, a tile at a time.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    add,
    all_of,
    at_least_zero,
    call,
    has_data,
    is_fixed,
    is_tame,
    mul,
    product,
    replace_in,
    select,
    slack,
    sub,
)
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import Polynomial, polynomial, sort_key
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import Axis, Expr, Kind, Read, Turn, Var, free_in, walk
from npugen.ir.program import Result, Stage
from npugen.loops.names import stem_of
from npugen.loops.nest import fresh
from npugen.loops.plan import Plan
from npugen.passes.stage_loops import stored_places
from npugen.runtime.dtypes import DType
from npugen.schedule.tile_stages import TileStages, highest
from npugen.schedule.tiling import longest
from npugen.schedule.transformation import Illegal

# A window's copy may have gaps, as with a stride above the kernel's size, up to this many times.
_MOST_GAPS = 8


def readable_if(
    plan: Plan, value: Expr, own: Sequence[Axis], depth: Sequence[Axis], turns: Sequence[Axis]
) -> list[Expr] | None:
    """What a call must meet for `value` to be such an element as it stands, and always in range."""
    if not isinstance(value, Read) or any(map(has_data, value.subscripts)):
        return None
    tensor, known = plan.program.tensors[value.tensor], [*plan.facts]
    known += chain(*map(in_range, (*turns, *own, *depth)))
    blocked = {x.axis for x in tensor.stored_axes if x.part != "whole"}

    def is_mixed(*exprs: Expr) -> bool:
        used = free_in(exprs)
        return all(any(x.var in used for x in axes) for axes in (own, depth))

    assumed = []
    for at, (subscript, size) in enumerate(zip(value.subscripts, tensor.shape, strict=True)):
        terms = [(subscript,)] if at in blocked else [x for x, _ in polynomial(subscript).terms]
        if any(is_mixed(*term) for term in terms):
            return None
        for op, limit in (("ge", ZERO), ("lt", size)):
            # The pass `bounds` may have assumed it of the worst case.
            worst = bound(subscript, (*turns, *own, *depth), upper=op == "lt")
            if any(x and proves(known, call(op, x, limit)) for x in (subscript, worst)):
                continue
            if not (worst and is_fixed(worst, limit) and any(subscript is x.var for x in turns)):
                return None
            assumed.append(call(op, worst, limit))
    return assumed


def packed(
    new: TileStages, value: Expr, dtype: DType, axes: Sequence[Axis], turns: tuple[Turn, ...]
) -> tuple[Read, list[Expr]]:
    """An element of a local that holds `value` for all the `axes`, and what that assumes of a call.

    Where `value` uses some axes only through a window such as `i * stride + r`, the local has one
    axis for the window in their place. So a convolution copies its image, and not each patch.
    """
    indices = {axis.var for axis in axes}
    windows = {x: fresh(_name_of(x, indices)) for x in _windows(value, indices)}
    while left := [
        x for x in windows if _indices(x) & indices & _through(value, windows, indices).free
    ]:
        del windows[left[0]]
    value = _through(value, windows, indices)
    places: dict[Var, Expr] = {x.var: x.var for x in axes if x.var in value.free}
    places |= {var: window.expr() for window, var in windows.items()}
    reads = (x for x in walk([value]) if isinstance(x, Read))
    order = max((stored_places(new.tensors, x, set(places)) for x in reads), key=len, default={})
    places = dict(sorted(places.items(), key=lambda x: order.get(x[0], -1)))
    own, shape, subscripts, starts, assumed = [], [], [], {}, []
    for var, place in places.items():
        ranges = [x for x in axes if x.var in place.free]
        starts[var], extent = _span(place, ranges)
        lengths = [longest(x, turns) for x in ranges]
        widest = [replace(x, stop=add(x.start, n)) for x, n in zip(ranges, lengths, strict=True)]
        shape.append(highest(_span(place, widest)[1], turns))
        assumed.append(call("le", shape[-1], mul(product(lengths), _MOST_GAPS)))
        assumed += (call("ge", x, 0) for x in _attributes(place))
        # With an empty axis, the ends of a window mean nothing.
        is_filled = all_of(call("lt", x.start, x.stop) for x in ranges if len(ranges) > 1)
        own.append(Axis(var, ZERO, select(is_filled, extent, 0)))
        subscripts.append(sub(place, starts[var]))
    name = new.tensor("packed", dtype, shape)
    value = replace_in(value, {var: add(start, var) for var, start in starts.items()})
    new.add(Stage(tuple(own), (Result(name, tuple(places), value),), turns=turns))
    return Read(value.dtype, name, tuple(subscripts)), assumed


def _indices(window: Polynomial) -> frozenset[Var]:
    return free_in(window.atoms)


def _name_of(window: Polynomial, indices: Collection[Var]) -> str:
    return "_".join(sorted(stem_of(var) for var in _indices(window) if var in indices))


def _moving_part(node: Expr, indices: Collection[Var]) -> Polynomial | None:
    """Of an index, or of an inequality between two: the terms that use any of `indices`."""
    whole = polynomial(node) if is_tame(node) else slack(node)
    if whole is None or has_data(node):
        return None
    terms = (x for x in whole.terms if any(not atom.free.isdisjoint(indices) for atom in x[0]))
    return Polynomial(tuple(terms))


def _windows(node: Expr, indices: Collection[Var]) -> Iterator[Polynomial]:
    """The sums in subscripts whose terms have one index each, and several in all."""
    for read in (x for x in walk([node]) if isinstance(x, Read)):
        pending = list(read.subscripts)
        for each in pending:
            part = _moving_part(each, indices)
            counts = (
                (len(_indices(Polynomial((x,))).intersection(indices)) for x in part.terms)
                if part
                else ()
            )
            if part and len(_indices(part).intersection(indices)) > 1 and set(counts) == {1}:
                yield part
            else:
                pending += each.operands


def _through(value: Expr, windows: Mapping[Polynomial, Var], indices: Collection[Var]) -> Expr:
    """`value` with a variable for each window."""

    @cache
    def visit(node: Expr) -> Expr:
        if part := _moving_part(node, indices):
            for window, var in windows.items():
                if (factor := _ratio(part, window, indices)) is not None:
                    change = polynomial(var) * factor - part
                    if margin := slack(node):
                        return at_least_zero(margin + change)
                    return (polynomial(node) + change).expr()
        return node.with_operands(tuple(map(visit, node.operands)))

    return visit(value)


def _ratio(part: Polynomial, window: Polynomial, indices: Collection[Var]) -> Polynomial | None:
    """What `window` is multiplied by to give `part`, as `2 * i - 2 * r` is `i - r` times 2."""
    index = min(_indices(window).intersection(indices), key=sort_key)
    slope = part.split(index)[0]
    factors = slope, slope * -1, polynomial(ONE), polynomial(ONE) * -1
    return next((x for x in factors if window * x == part), None)


def _attributes(place: Expr) -> list[Var]:
    return sorted((x for x in place.free if x.kind is Kind.SMALL), key=sort_key)


def _span(place: Expr, axes: Sequence[Axis]) -> tuple[Expr, Expr]:
    """The least value of `place` over `axes`, and how many there are from it to the greatest."""
    # A stride or a dilation is assumed not to be negative, and so is as good as a size.
    sizes = {x: Var(x.dtype, x.name, Kind.SIZE, -1) for x in _attributes(place)}
    low, high = (bound(replace_in(place, sizes), axes, upper=upper) for upper in (False, True))
    if low is None or high is None:
        raise Illegal("windows that the sizes put a limit to")
    low, high = (replace_in(x, {size: var for var, size in sizes.items()}) for x in (low, high))
    return low, add(sub(high, low), 1)
