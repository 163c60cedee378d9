"""Filling the tiles of neighbouring vectors in one pass, where they lie side by side in memory.

Filled one after another, each would fetch the same cache lines.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ONE, ZERO, add, call, mul, replace_in
from npugen.loops.blocks import transform
from npugen.loops.lanes import Lanes
from npugen.loops.layout import Stride
from npugen.loops.nest import (
    Block,
    If,
    Loop,
    Mode,
    Prefetch,
    Statement,
    Store,
    Transfer,
    fresh,
    load,
)
from npugen.loops.plan import Plan

_ROWS_AHEAD = 8


def fill_panels(plan: Plan) -> Plan:
    def rule(loop: Statement) -> Iterator[Statement]:
        if isinstance(loop, Loop) and loop.mode is Mode.VECTOR and loop.copies > 1:
            lanes = Lanes.of(loop, plan.target)
            loop = replace(loop, body=transform(loop.body, lambda x: _as_loop(x, lanes)))
        yield loop

    return replace(plan, body=transform(plan.body, rule))


def _as_loop(fill: Statement, lanes: Lanes) -> Block:
    if not isinstance(fill, Transfer) or fill.outward or fill.buffer.dtype.itemsize < 4:
        return (fill,)
    apart = lanes.step(fill.offset)
    if apart is not ONE and not (isinstance(apart, Stride) and apart.axis == -1):
        return (fill,)
    row, is_dense = fresh("row"), call("eq", apart, 1)
    offset = replace_in(add(fill.offset, mul(row, fill.step)), {apart: ONE})
    ahead = Prefetch(fill.buffer, add(offset, mul(fill.step, _ROWS_AHEAD)))
    copy = Loop(row, ZERO, fill.count, (ahead, Store(fill.tile, (row,), load(fill.buffer, offset))))
    return (copy,) if apart is ONE else (If(is_dense, (copy,)), If(call("not", is_dense), (fill,)))
