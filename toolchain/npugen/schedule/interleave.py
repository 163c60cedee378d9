"""Running several iterations of a loop in one turn of its innermost body, to share their loads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter

from npugen.ir.arith.algebra import add, call, ceildiv, mul, sub
from npugen.ir.expr import FALSE
from npugen.loops.blocks import copy_of, loops, nested, nodes, perfect_nest, statements
from npugen.loops.dependence import can_repeat
from npugen.loops.nest import Allocate, Block, Fold, Load, Loop, Statement
from npugen.loops.plan import Plan
from npugen.schedule.split import PLAIN_MAP, is_plain_map
from npugen.schedule.transformation import Level, require, require_within, transformation

_MOST_COPIES = 16


@transformation(Level.ITERATIONS)
def interleave(plan: Plan, loop: Loop, copies: int, tail: str) -> Plan:
    """`tail` is `none`, which assumes whole groups, or `shift`, which moves the last group back."""
    *outer, last = perfect_nest(loop)
    require(is_plain_map(loop) and not any(loops(last.body)), f"{PLAIN_MAP}, in a perfect nest")
    require_within("copies", copies, 2, _MOST_COPIES)
    first, stop = mul(loop.var, copies), call("floordiv", loop.stop, copies)
    assumed = call("eq", call("mod", loop.stop, copies), 0)
    if tail != "none":
        require(tail == "shift" and can_repeat(loop), "`none`, or `shift` if iterations may repeat")
        first, stop = call("min", first, sub(loop.stop, copies)), ceildiv(loop.stop, copies)
        assumed = call("ge", loop.stop, copies)
    require(assumed is not FALSE, "an extent that the copies fit")
    bodies = [copy_of(last.body, {loop.var: add(first, at)}) for at in range(copies)]
    body = tuple(_together(bodies) if tail == "shift" else chain(*bodies))
    body = nested([*outer[1:], last], body) if outer else body
    return plan.replacing(loop, replace(loop, stop=stop, body=body)).assuming([assumed])


def _together(copies: Sequence[Block]) -> Iterator[Statement]:
    """One after another, the rows would each wait for their own sum, and spill what they share."""
    if any(isinstance(x, Allocate) for x in statements(copies[0])):
        yield from chain(*copies)
        return
    for alike in zip(*copies, strict=True):
        folds = [x for x in alike if isinstance(x, Fold)]
        yield from [_joined(folds)] if folds else alike


def _joined(folds: Sequence[Fold]) -> Fold:
    lag = _lag(folds[0].body, folds[1].body)
    timed = ((row * lag + at, x) for row, f in enumerate(folds) for at, x in enumerate(f.body))
    return Fold(
        tuple(monoid for fold in folds for monoid in fold.monoids),
        tuple(state for fold in folds for state in fold.states),
        tuple(step for _, step in sorted(timed, key=itemgetter(0))),
    )


def _lag(above: Block, below: Block) -> int:
    """How many steps later the row below starts, for both to want the most loads at once."""
    first, second = (
        [{x for x in nodes((step,)) if isinstance(x, Load)} for step in row]
        for row in (above, below)
    )

    def shared(lag: int) -> int:
        return sum(len(a & b) for a, b in zip(first[lag:], second, strict=False))

    return max(range(1, len(above)), key=shared, default=0)
