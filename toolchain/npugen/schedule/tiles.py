"""Staging data through small tiles, where a vector loop would otherwise gather or scatter.

A tile holds one vector for each step of an inner loop. It is filled by transposing in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import ONE, ZERO, add, call, replace_in, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import TRUE, Expr, Var, integer
from npugen.loops.blocks import accesses, changed_in, copy_of, loops, rename, strip_mined
from npugen.loops.nest import (
    Allocate,
    Block,
    Load,
    Loop,
    Mode,
    Order,
    Statement,
    Store,
    Transfer,
    scratch,
    twin,
)
from npugen.loops.plan import Plan
from npugen.schedule.moves import Moves, through_tile
from npugen.schedule.transformation import Illegal, Level, require, require_within, transformation
from npugen.vectorise.statements import QUAD, is_4x4

_LONGEST_STRIP = 1024
_NEED = "accesses that walk through memory as the loop advances, a run for each lane"


def runs_in(loop: Loop, moves: Moves) -> list[Load | Store]:
    """The accesses that a tile can take."""
    if loop.mode is Mode.VECTOR or any(x.when is not TRUE for x in loops([loop])):
        return []
    inner = changed_in(loop.body)
    found = accesses(loop.body)

    def is_run(access: Load | Store) -> bool:
        (offset,) = access.subscripts
        if slope(offset, loop.var) in (None, ZERO) or offset.free & inner:
            return False
        if isinstance(access, Load):
            return access.buffer not in loop.changes
        return access in loop.body and [x for x in found if x.buffer is access.buffer] == [access]

    return [x for x in found if is_run(x) and moves.is_movable(x)]


def _checked(plan: Plan, loop: Loop, moved: Sequence[Expr | Store]) -> list[Load | Store]:
    found = [x for x in runs_in(loop, Moves.around(plan, loop)) if x in moved]
    require(found and len(found) == len(moved) and loop.step == 1, _NEED)
    return found


@transformation(Level.TILES)
def cache_read(plan: Plan, loop: Loop, *loads: Expr) -> Plan:
    """Each load gets a tile for the whole loop, which is kept while it stays the same."""
    moved = _checked(plan, loop, loads)
    require(loop.is_fixed and all(isinstance(x, Load) for x in moved), "loads over a fixed range")
    before, cached, _ = _through_tiles(loop, moved, loop.extent)
    return plan.replacing(loop, *before, cached)


@transformation(Level.TILES)
def cache_strips(plan: Plan, loop: Loop, length: int, *moved: Expr | Store) -> Plan:
    """Each load or store gets a tile for one strip of the loop."""
    require_within("length", length, 1, _LONGEST_STRIP)
    require(length % loop.copies == 0, "a length that is a multiple of the loop's copies")
    strips, part = strip_mined(loop, length, "strip")
    fill, part, drain = _through_tiles(part, _checked(plan, loop, moved), integer(length))
    return plan.replacing(loop, replace(strips, body=(*fill, part, *drain)))


def _through_tiles(loop: Loop, moved: list[Load | Store], size: Expr) -> tuple[Block, Loop, Block]:
    before: list[Statement] = []
    after: list[Statement] = []
    body, at = loop.body, sub(loop.var, loop.start)
    for access in moved:
        (offset,) = access.subscripts
        tile = scratch(f"{access.buffer.name}_tile", access.buffer.dtype, (size,))
        start, step = replace_in(offset, {loop.var: loop.start}), slope(offset, loop.var) or ZERO
        outward = isinstance(access, Store)
        before.append(Allocate(tile, tile.shape))
        transfer = Transfer(tile, access.buffer, start, step, loop.extent, outward)
        (after if outward else before).append(transfer)
        body = through_tile(body, {access: at}, tile)
    return tuple(before), replace(loop, body=body), tuple(after)


@transformation(Level.MEMORY)
def cache_in_registers(plan: Plan, strips: Loop) -> Plan:
    """Transposes four steps at a time. The strips keep only the steps that make up no four."""
    match strips:
        case Loop(order=Order.FREE, body=(Allocate(), Transfer() as whole, Loop() as part)):
            fill = replace(whole, count=integer(QUAD), step=ONE)
        case _:
            raise Illegal("the strips of a map that caches one load")
    is_plain = part.start is strips.var and part.mode is Mode.SERIAL and not any(loops(part.body))
    require(is_plain and is_4x4(fill, plan.target), "an innermost loop over words, on AVX")
    rest = strips.end_of_groups(QUAD)
    steps = (copy_of(part.body, {part.var: add(strips.var, at)}) for at in range(QUAD))
    body = (Allocate(fill.tile, (fill.count,)), fill, *(x for step in steps for x in step))
    own: dict[Var, Expr] = {fill.tile: twin(fill.tile, shape=(fill.count,))}
    quads = replace(strips, stop=rest, body=rename(body, own), step=QUAD)
    plan = plan.replacing(strips, *copy_of((quads,), {}), replace(strips, start=rest))
    return plan.assuming([call("eq", whole.step, 1)])
