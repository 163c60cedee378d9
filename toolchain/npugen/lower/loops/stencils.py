"""Making the most of windows that slide: a fixed step, and rows that share their loads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter

from npugen.ir.arith.algebra import add, call, ceildiv, constant, mul, replace_in, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import Expr, Kind, Var, integer, substitute
from npugen.ir.program import Program
from npugen.loops.blocks import copy_of, loops, nodes, statements, transform
from npugen.loops.nest import Allocate, Block, Fold, Load, Loop, Order, Statement
from npugen.loops.plan import Plan, is_rectangular, map_program, map_stage, reads
from npugen.lower.stages.broadcasts import pin_uniform_axes

_ROWS = 4
_MOST_NODES = 900
_MOST_LOADS_LEFT = 0.7


def step_attributes(program: Program) -> list[Var]:
    """The attributes that scale a stage's last index in a subscript, like a pooling's stride."""
    steps = (
        slope(subscript, stage.axes[-1].var)
        for stage in program.stages
        if stage.axes
        for read in reads(stage)
        for subscript in read.subscripts
    )
    return list(dict.fromkeys(x for x in steps if isinstance(x, Var) and x.kind is Kind.SMALL))


def specialise(plan: Plan) -> Plan:
    """Puts in the plan's fixed values. A step that it leaves open is taken to be 1."""
    plan = pin_uniform_axes(plan)
    fixed = dict.fromkeys(step_attributes(plan.program), 1) | dict(plan.fixed)
    values = {var: integer(value) for var, value in fixed.items()}
    program = map_program(plan.program, lambda expr: replace_in(expr, values))
    # Reads that a fixed value makes needless must still be checked.
    stages = (map_stage(x, lambda expr: substitute(expr, values)) for x in plan.program.stages)
    program = replace(program, stages=tuple(stages))
    return replace(plan, program=program).assuming(call("eq", *pair) for pair in values.items())


def share_rows(plan: Plan) -> Plan:
    """Computes several rows of a stencil in one inner loop."""
    assumed: list[Expr] = []

    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and (inner := _only_inner_loop(loop)):
            # The last group moves back to end with the rows, and so computes some again.
            first = call("min", mul(loop.var, _ROWS), sub(loop.stop, _ROWS))
            copies = [copy_of(inner.body, {loop.var: add(first, row)}) for row in range(_ROWS)]
            body = tuple(_together(copies))
            before, after = (_loads(block, loop.var, inner.var) for block in (inner.body, body))
            if 0 < after <= _MOST_LOADS_LEFT * _ROWS * before:
                assumed.append(call("ge", loop.stop, _ROWS))
                stop = ceildiv(loop.stop, _ROWS)
                loop = replace(loop, stop=stop, body=(replace(inner, body=body),))
        yield loop

    body = transform(plan.body, rule) if plan.tuned and not plan.program.schedule else plan.body
    return replace(plan, body=body).assuming(assumed)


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


def _only_inner_loop(loop: Loop) -> Loop | None:
    (inner, *others) = loop.body
    if others or not isinstance(inner, Loop) or any(loops(inner.body)):
        return None
    is_map = all(x.order is Order.FREE and is_rectangular(x.axis) for x in (loop, inner))
    is_small = sum(1 for _ in nodes(inner.body)) <= _MOST_NODES
    return inner if is_map and is_small and (constant(loop.stop) or _ROWS) >= _ROWS else None


def _loads(block: Block, row: Var, column: Var) -> int:
    return sum(isinstance(node, Load) and {row, column} <= node.free for node in nodes(block))
