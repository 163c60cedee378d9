"""Staging data through small tiles, where a vector loop would otherwise gather or scatter.

A tile holds one vector for each step of an inner loop, or for each field of a record. It is filled
by transposing in registers. A tile that a loop reuses is filled once, outside that loop.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, call, constant, replace_in, sub
from npugen.ir.arith.polynomial import slope, sort_key
from npugen.ir.expr import TRUE, Expr, Var, integer
from npugen.ir.program import Role
from npugen.loops.blocks import (
    accesses,
    is_register_tile,
    loops,
    map_exprs,
    rename,
    statements,
    transform,
)
from npugen.loops.lanes import Lanes
from npugen.loops.layout import dense_strides, field_count, is_unit
from npugen.loops.nest import (
    Allocate,
    Block,
    Buffer,
    Fold,
    Load,
    Loop,
    Mode,
    Statement,
    Store,
    Transfer,
    fresh,
    scratch,
)
from npugen.loops.plan import Plan
from npugen.lower.vectors.moves import Moves, redirected
from npugen.lower.vectors.records import through_records

_STRIP = 64
_JAMMED_STRIP = 48
_FEW_ROWS = 12  # two register tiles, which do not repay a packed copy


def stage_tiles(plan: Plan) -> Plan:
    if not plan.tuned:
        return plan
    body, fixed = tiled(plan.body, plan.target.lanes)
    return replace(plan, body=body).assuming(call("eq", *pair) for pair in fixed.items())


def tiled(block: Block, width: int) -> tuple[Block, dict[Var, Expr]]:
    """The block with its tiles, and with constants for the strides that must be dense."""
    dense = dense_strides(dict.fromkeys(access.buffer for access in accesses(block)))

    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Loop) and (statement.mode, statement.when) == (Mode.VECTOR, TRUE):
            stager = _Stager(Moves(Lanes.of(statement, width), dense))
            statement = replace(statement, body=stager.block(statement.body, None))
        yield statement

    block = transform(block, rule)
    fixed = _needed_strides(block, width, dense)
    return map_exprs(block, lambda expr: replace_in(expr, fixed)), fixed


def _needed_strides(block: Block, width: int, dense: Mapping[Var, Expr]) -> dict[Var, Expr]:
    # Blocked tensors come dense, and then neighbouring accesses share an address.
    buffers = (access.buffer for access in accesses(block))
    fixed = dense_strides(x for x in buffers if any(a.part != "whole" for a in x.stored_axes))
    # Otherwise each tap of each row of a register tile would take a pointer of its own.
    for rows in filter(is_register_tile, loops(block)):
        inputs = (x.buffer for x in accesses(rows.body) if x.buffer.role is Role.INPUT)
        fixed |= dense_strides(x for x in inputs if x.shape and field_count(x))
    for loop in (loop for loop in loops(block) if loop.mode is Mode.VECTOR):
        lanes = Lanes.of(loop, width)
        steps = [lanes.step(access.subscripts[0]) for access in accesses(loop.body)]
        for transfer in statements(loop.body):
            if isinstance(transfer, Transfer) and constant(transfer.count):
                steps += [lanes.step(transfer.offset), transfer.step]
        for step in filter(None, steps):
            if constant(usual := replace_in(step, dense)) is not None or is_unit(usual):
                fixed |= {
                    var: dense[var] for var in sorted(step.free, key=sort_key) if var in dense
                }
    return fixed


class _Stager:
    def __init__(self, moves: Moves) -> None:
        self.moves, lanes = moves, moves.lanes
        passes = Counter(
            buffer
            for loop in loops(lanes.loop.body)
            for buffer in {
                x.buffer for x in accesses(loop.body) if loop.var in x.subscripts[0].free
            }
        )
        self.reread = {buffer for buffer, count in passes.items() if count > 1} - lanes.loop.changes

    def block(self, block: Block, around: Loop | None) -> Block:
        done: list[Statement] = []
        for statement in block:
            if isinstance(statement, Fold):
                done += _hoisted(replace(statement, body=self.block(statement.body, around)))
            elif isinstance(statement, Loop) and statement.when is TRUE:
                *before, loop = _hoisted(
                    replace(statement, body=self.block(statement.body, statement))
                )
                assert isinstance(loop, Loop)
                done += [*before, *self._along(loop, around)]
            else:
                done.append(statement)
        return through_records(_without_refills(tuple(done)), self.moves)

    def _along(self, loop: Loop, around: Loop | None) -> Block:
        """Tiles for the accesses that walk through memory as `loop` advances."""
        inner = frozenset[Var]().union(*(statement.changes for statement in loop.body))
        ragged = any(x.when is not TRUE for x in loops(loop.body))
        whole: list[Load | Store] = []
        strips: list[Load | Store] = []
        for access in accesses(loop.body) if not ragged and loop.mode is not Mode.UNROLL else ():
            (offset,) = access.subscripts
            step = slope(offset, loop.var)
            if step in (None, ZERO) or offset.free & inner or not self.moves.is_movable(access):
                continue
            if isinstance(access, Store):
                users = [x for x in accesses(loop.body) if x.buffer is access.buffer]
                if access in loop.body and users == [access] and self._transposes(access, step):
                    strips.append(access)
            elif access.buffer not in loop.changes:
                if around is not None and self._is_worth_keeping(access, loop, around):
                    whole.append(access)
                elif self._transposes(access, step):
                    again = access.buffer in self.reread and loop.is_fixed
                    (whole if again else strips).append(access)
        before, loop, _ = _through_tiles(loop, whole, loop.extent)
        if not strips:
            return (*before, loop)
        length = _STRIP if loop.copies == 1 else _JAMMED_STRIP
        first = fresh(f"{loop.var.name}_strip")
        part = replace(loop, start=first, stop=call("min", add(first, length), loop.stop))
        fill, part, drain = _through_tiles(part, strips, integer(length))
        body = (*fill, part, *drain)
        return (*before, Loop(first, loop.start, loop.stop, body, loop.order, step=length))

    def _is_worth_keeping(self, access: Load, loop: Loop, around: Loop) -> bool:
        """Whether each turn of `around` reads the same run again, and would pay to gather it."""
        is_reused = loop.is_fixed and around.changes.isdisjoint(access.free - {loop.var})
        is_packed = around.mode is Mode.JAM and (constant(around.extent) or math.inf) > _FEW_ROWS
        return is_reused and (is_packed or not self.moves.is_contiguous(access))

    def _transposes(self, access: Load | Store, step: Expr | None) -> bool:
        return not self.moves.is_contiguous(access) and self.moves.is_unit(step)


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
        body = redirected(body, {access: at}, tile)
    return tuple(before), replace(loop, body=body), tuple(after)


def _without_refills(block: Block) -> Block:
    first: dict[tuple[Expr, ...], Buffer] = {}
    same: dict[Var, Expr] = {}
    for fill in (x for x in block if isinstance(x, Transfer) and not x.outward):
        tile = first.setdefault((fill.buffer, fill.offset, fill.step, fill.count), fill.tile)
        if tile is not fill.tile and not any(fill.buffer in x.changes for x in block):
            same[fill.tile] = tile
    return rename(tuple(x for x in block if same.keys().isdisjoint(x.targets)), same)


def _hoisted(statement: Loop | Fold) -> list[Statement]:
    """The statement, after those of its tiles that would be filled the same way each time."""
    fills = [
        x
        for x in statement.body
        if isinstance(x, Transfer) and not x.outward and x.mentions & statement.changes == {x.tile}
    ]
    tiles = {fill.tile for fill in fills}
    moved = [
        x for x in statement.body if x in fills or (isinstance(x, Allocate) and x.buffer in tiles)
    ]
    return [*moved, replace(statement, body=tuple(x for x in statement.body if x not in moved))]
