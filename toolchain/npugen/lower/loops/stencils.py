"""Making the most of windows that slide: a fixed step, and rows that share their loads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.expr import Expr, Kind, Var, integer
from npugen.ir.program import Program
from npugen.lower.blocks import copy_of, loops, nodes, transform
from npugen.lower.integers.algebra import add, call, ceildiv, constant, mul, replace_in, sub
from npugen.lower.integers.polynomial import slope
from npugen.lower.nest import Block, Load, Loop, Order, Statement
from npugen.lower.plan import Plan, is_rectangular, map_program, reads

_ROWS = 4
_MOST_NODES = 400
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
    fixed = dict.fromkeys(step_attributes(plan.program), 1) | dict(plan.fixed)
    values = {var: integer(value) for var, value in fixed.items()}
    program = map_program(plan.program, lambda expr: replace_in(expr, values))
    return replace(plan, program=program).assuming(call("eq", *pair) for pair in values.items())


def share_rows(plan: Plan) -> Plan:
    """Computes several rows of a stencil in one inner loop."""
    assumed: list[Expr] = []

    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and (inner := _only_inner_loop(loop)):
            # The last group moves back to end with the rows, and so computes some again.
            first = call("min", mul(loop.var, _ROWS), sub(loop.stop, _ROWS))
            copies = (copy_of(inner.body, {loop.var: add(first, row)}) for row in range(_ROWS))
            body = tuple(statement for copy in copies for statement in copy)
            before, after = (_loads(block, loop.var, inner.var) for block in (inner.body, body))
            if 0 < after <= _MOST_LOADS_LEFT * _ROWS * before:
                assumed.append(call("ge", loop.stop, _ROWS))
                stop = ceildiv(loop.stop, _ROWS)
                loop = replace(loop, stop=stop, body=(replace(inner, body=body),))
        yield loop

    body = transform(plan.body, rule) if plan.tuned and not plan.program.schedule else plan.body
    return replace(plan, body=body).assuming(assumed)


def _only_inner_loop(loop: Loop) -> Loop | None:
    (inner, *others) = loop.body
    if others or not isinstance(inner, Loop) or any(loops(inner.body)):
        return None
    is_map = all(x.order is Order.FREE and is_rectangular(x.axis) for x in (loop, inner))
    is_small = sum(1 for _ in nodes(inner.body)) <= _MOST_NODES
    return inner if is_map and is_small and (constant(loop.stop) or _ROWS) >= _ROWS else None


def _loads(block: Block, row: Var, column: Var) -> int:
    return sum(isinstance(node, Load) and {row, column} <= node.free for node in nodes(block))
