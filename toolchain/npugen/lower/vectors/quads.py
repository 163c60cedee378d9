"""Transposing four steps at a time in registers, where a loop does little but move its tile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ONE, add, call
from npugen.ir.expr import Expr, Var, integer
from npugen.loops.blocks import copy_of, loops, nodes, rename, transform
from npugen.loops.nest import Allocate, Block, Loop, Mode, Order, Statement, Transfer, twin
from npugen.loops.plan import Plan
from npugen.vectorise.transfers import QUAD, is_quad

_MOST_NODES = 40


def transpose_in_quads(plan: Plan) -> Plan:
    assumed: list[Expr] = []

    def split(strips: Statement) -> Iterator[Statement]:
        match strips:
            case Loop(order=Order.FREE, body=(Allocate(), Transfer() as fill, Loop() as part)):
                quad = replace(fill, count=integer(QUAD))
                if is_quad(quad, plan.target.lanes) and _is_light_strip(part, strips):
                    assumed.append(call("eq", fill.step, 1))
                    yield from _with_quads_first(strips, replace(quad, step=ONE), part)
                    return
        yield strips

    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and loop.mode is Mode.VECTOR and not loop.lean:
            loop = replace(loop, body=transform(loop.body, split))
        yield loop

    return replace(plan, body=transform(plan.body, rule)).assuming(assumed)


def _is_light_strip(part: Loop, strips: Loop) -> bool:
    is_plain = part.start is strips.var and part.mode is Mode.SERIAL and not any(loops(part.body))
    return is_plain and strips.step > 1 and sum(1 for _ in nodes(part.body)) <= _MOST_NODES


def _with_quads_first(strips: Loop, fill: Transfer, part: Loop) -> Block:
    """The strips keep only the steps that make up no whole quad."""
    rest = strips.end_of_groups(QUAD)
    steps = (copy_of(part.body, {part.var: add(strips.var, at)}) for at in range(QUAD))
    body = (Allocate(fill.tile, (fill.count,)), fill, *(x for step in steps for x in step))
    own: dict[Var, Expr] = {fill.tile: twin(fill.tile, shape=(fill.count,))}
    quads = replace(strips, stop=rest, body=rename(body, own), step=QUAD)
    return (*copy_of((quads,), {}), replace(strips, start=rest))
