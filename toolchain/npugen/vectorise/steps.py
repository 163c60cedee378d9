"""How a vector loop steps through its range: fast where it can, and masked elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce

from npugen.ir.arith.algebra import ZERO, add, all_of, call, conjuncts, constant, slack, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import TRUE, Expr, Var
from npugen.loops.blocks import loops, work_of
from npugen.loops.lanes import Lanes
from npugen.loops.nest import (
    Assign,
    Block,
    If,
    Let,
    Loop,
    Order,
    Statement,
    While,
    fresh,
)
from npugen.runtime.targets import Target
from npugen.vectorise.borders import interior

_MOST_VALUES = 24

# Writes a body for some vectors at once. Of the last, only so many lanes may take part.
Writer = Callable[[Block, int, Expr | None], Block]


def steps(loop: Loop, target: Target, write: Writer) -> Iterator[Statement]:
    width = target.lanes
    var, span, extent = loop.var, loop.span(width), constant(loop.extent)

    def advance(count: int) -> Block:
        return (Assign((var,), (add(var, count * width),)),)

    def masked(count: int) -> Block:
        live = sub(loop.stop, add(var, (count - 1) * width))
        return write(loop.body, count, live) + advance(count)

    def reaches(count: int) -> Expr:
        return call("lt", add(var, (count - 1) * width), loop.stop)

    yield Let(var, loop.start)
    if loop.predicated or (extent is not None and extent < span):
        yield While(reaches(1), masked(1))
        return
    inside = interior(Lanes.of(loop, target))
    fast = write(inside.body, loop.copies, None) + advance(loop.copies)
    whole = call("le", add(var, span), loop.stop)
    if extent == span and inside.test is TRUE:
        yield from write(inside.body, loop.copies, None)
        return
    if var in inside.test.free:
        # Only one of the masked bodies runs, so that the fast one takes over past the edge.
        counts = _masked_counts(loop, loop.copies)
        fewer = [TRUE, *(call("not", reaches(count)) for count in counts[:-1])]
        edges = (
            If(call("and", x, reaches(n)), masked(n)) for x, n in zip(fewer, counts, strict=True)
        )
        yield While(reaches(1), (*_while_all(call("and", whole, inside.test), var, fast), *edges))
        return
    counts = _masked_counts(loop, loop.copies // 2)
    tails: Block = tuple(While(reaches(n), masked(n)) for n in counts)
    if inside.test is TRUE and _is_light(loop):
        # The last vector then has the same mask in every row, and it is computed once.
        single = write(loop.body, 1, None) + advance(1)
        fits = call("le", add(var, width), loop.stop)
        last = If(reaches(1), write(loop.body, 1, call("mod", loop.extent, width)))
        singles = {1: (), 2: (If(fits, single),)}.get(loop.copies, (While(fits, single),))
        tails = (*singles, last)
    if inside.test is not TRUE:
        # In its own branch, what only the tails need is not computed for every row.
        yield from (If(inside.test, _while_all(whole, var, fast)), If(reaches(1), tails))
    else:
        yield from _while_all(whole, var, fast)
        yield from () if extent is not None and extent % span == 0 else tails


def _is_light(loop: Loop) -> bool:
    """Whether the masks would be much of a short row's work, and a copy costs little to compile."""
    return not any(loops(loop.body)) and sum(1 for _ in work_of(loop)) <= _MOST_VALUES


def _while_all(test: Expr, var: Var, body: Block) -> Block:
    """As `var` only rises, one limit stands for its upper bounds, and the rest is tested once."""
    once, limits, others = [], [], []
    for part in conjuncts(test):
        margin = slack(part)
        rise = 0 if margin is None else constant(slope(margin.expr(), var) or ZERO) or 0
        if var not in part.free or rise > 0:
            once.append(part)
        elif margin is not None and rise == -1:
            limits.append(add(margin.expr(), var))
        else:
            others.append(part)
    if not limits:
        return (While(test, body),)
    # A plain comparison with a variable lets the C compiler count the turns.
    end = fresh(f"{var.name}_limit")
    turns = While(all_of([call("lt", var, end), *others]), body)
    start = Let(end, add(reduce(partial(call, "min"), limits), 1))
    return (start, turns) if not once else (If(all_of(once), (start, turns)),)


def _masked_counts(loop: Loop, most: int) -> list[int]:
    """A single vector would wait for itself in each turn of a loop inside."""
    if loop.order is not Order.FREE or not any(loops(loop.body)):
        return [1]
    return [1 << power for power in reversed(range(max(most, 1).bit_length()))]
