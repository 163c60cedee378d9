"""What a variant assumes of the strides, and where its tiles are filled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import call, constant, replace_in
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.expr import TRUE, Expr, Var
from npugen.ir.program import Role
from npugen.loops.blocks import (
    accesses,
    buffers_in,
    is_register_tile,
    loops,
    map_exprs,
    rename,
    statements,
    transform,
)
from npugen.loops.lanes import Lanes
from npugen.loops.layout import dense_strides, field_count, is_unit
from npugen.loops.nest import Allocate, Block, Buffer, Fold, Loop, Mode, Statement, Transfer
from npugen.loops.plan import Plan
from npugen.runtime.targets import Target
from npugen.vectorise.borders import interior


def settle_tiles(plan: Plan) -> Plan:
    """Fills each tile as seldom as it can, and assumes the strides that make accesses dense."""
    if not plan.tuned:
        return plan
    has_tiles = any(isinstance(x, Transfer) for x in statements(plan.body))
    block = transform(plan.body, _settled) if has_tiles else plan.body
    dense = dense_strides(buffers_in(block))
    fixed = _needed_strides(block, plan.target, dense)
    plan = replace(plan, body=map_exprs(block, lambda expr: replace_in(expr, fixed)))
    return plan.assuming(call("eq", *pair) for pair in fixed.items())


def _settled(statement: Statement) -> Sequence[Statement]:
    statement = statement.map_blocks(_without_refills)
    if isinstance(statement, Loop) and statement.mode is not Mode.VECTOR and statement.when is TRUE:
        return _hoisted(statement)
    return _hoisted(statement) if isinstance(statement, Fold) else [statement]


def _needed_strides(block: Block, target: Target, dense: Mapping[Var, Expr]) -> dict[Var, Expr]:
    # Blocked tensors come dense, and then neighbouring accesses share an address.
    buffers = (access.buffer for access in accesses(block))
    fixed = dense_strides(x for x in buffers if any(a.part != "whole" for a in x.stored_axes))
    # Otherwise each tap of each row of a register tile would take a pointer of its own.
    for rows in filter(is_register_tile, loops(block)):
        inputs = (x.buffer for x in accesses(rows.body) if x.buffer.role is Role.INPUT)
        fixed |= dense_strides(x for x in inputs if x.shape and field_count(x))
    for loop in (loop for loop in loops(block) if loop.mode is Mode.VECTOR):
        lanes = Lanes.of(loop, target)
        # A subscript that is clamped has a step only away from the edges.
        found = accesses(loop.body + interior(lanes).body)
        steps = [lanes.step(access.subscripts[0]) for access in found]
        for transfer in statements(loop.body):
            if isinstance(transfer, Transfer) and constant(transfer.count):
                steps += [lanes.step(transfer.offset), transfer.step]
        for step in filter(None, steps):
            if constant(usual := replace_in(step, dense)) is not None or is_unit(usual):
                fixed |= {
                    var: dense[var] for var in sorted(step.free, key=sort_key) if var in dense
                }
    return fixed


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
