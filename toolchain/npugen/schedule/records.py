"""Moving whole records, such as boxes or pixels, where accesses differ only in a literal field."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from npugen.ir.arith.algebra import ONE, add, mul, replace_in, sub
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.expr import Cast, Expr, integer
from npugen.ir.program import Role
from npugen.loops.blocks import accesses, changed_in
from npugen.loops.layout import MOST_FIELDS, field_count, stride
from npugen.loops.nest import (
    Allocate,
    Block,
    Buffer,
    Fold,
    Load,
    Loop,
    Statement,
    Store,
    Transfer,
    scratch,
)
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.schedule.moves import Moves, through_tile
from npugen.schedule.transformation import Level, require, transformation
from npugen.vectorise.statements import SHUFFLED_FIELDS

_JOINED_BYTES = (2, 3, 4)


@dataclass(frozen=True)
class _Record:
    buffer: Buffer
    start: Expr
    size: int
    outward: bool


@transformation(Level.TILES)
def cache_records(plan: Plan, loop: Loop) -> Plan:
    """Gives each record that the loop's own statements touch a tile, with a vector a field."""
    body = _through_records(loop.body, Moves.around(plan, loop))
    require(body != loop.body, "accesses that differ only in a literal field")
    return plan.replacing(loop, replace(loop, body=body))


def _through_records(block: Block, moves: Moves) -> Block:
    inner = partial(_through_records, moves=moves)
    block = tuple(x.map_blocks(inner) if isinstance(x, Fold) else x for x in block)
    for locate in (_in_pair, _in_record):
        changed = changed_in(block)
        groups: dict[_Record, dict[int, Load | Store]] = {}
        for access in accesses(tuple(x for x in block if not x.children)):
            if moves.is_movable(access) and (found := locate(access, moves)):
                start, field, size = found
                record = _Record(access.buffer, start, size, isinstance(access, Store))
                groups.setdefault(record, {})[field] = access
        for record, fields in groups.items():
            buffer, is_whole = record.buffer, len(fields) == record.size
            if record.outward:
                users = [x for x in accesses(block) if x.buffer is buffer]
                is_alone = len(users) == record.size or not buffer.mutable
                can_move = is_whole and is_alone and all(isinstance(x, Store) for x in users)
            else:
                exists = is_whole or field_count(buffer) == record.size
                can_move = exists and buffer not in changed
            block = _cached(block, record, fields, moves) if can_move else block
    return block


def _in_record(access: Load | Store, moves: Moves) -> tuple[Expr, int, int] | None:
    """The offset where the access's record starts, its field and the number of fields."""
    buffer, (offset,) = access.buffer, access.subscripts
    unit = _unit(buffer)
    position = polynomial(offset) if unit is ONE else polynomial(offset).split(unit)[0]
    size = field_count(buffer) if position.is_constant else None
    if field_count(buffer) is None:
        size = moves.lane_step(access)
    if size is None or not 2 <= size <= MOST_FIELDS:
        return None
    field = position.constant % size
    return sub(offset, mul(unit, field)), field, size


def _in_pair(access: Load | Store, moves: Moves) -> tuple[Expr, int, int] | None:
    """The same for two neighbouring records, if each lane has two, as when an image is halved."""
    buffer, (offset,) = access.buffer, access.subscripts
    half, size = field_count(buffer) or 0, moves.lane_step(access)
    if buffer.role is Role.LOCAL or size != 2 * half or not 4 <= size <= MOST_FIELDS:
        return None
    pitch = stride(buffer, len(buffer.stored_axes) - 2)
    if pitch not in moves.strides or moves.lanes.step(offset) is not mul(pitch, 2):
        return None
    field = polynomial(replace_in(offset, moves.strides)).constant % size
    inside = add(mul(pitch, field // half), mul(_unit(buffer), field % half))
    return sub(offset, inside), field, size


def _unit(buffer: Buffer) -> Expr:
    is_argument = buffer.role in (Role.INPUT, Role.OUTPUT)
    return stride(buffer, len(buffer.stored_axes) - 1) if is_argument else ONE


def _widens(record: _Record, access: Load | Store, moves: Moves) -> bool:
    """One shuffle both moves a field of dense bytes and changes its width."""
    sizes = _JOINED_BYTES if record.outward else SHUFFLED_FIELDS
    is_bytes = record.buffer.dtype is DType.UINT8 and record.size in sizes
    is_dense = moves.lane_step(access) == record.size and moves.dense(_unit(record.buffer)) == 1
    return is_bytes and is_dense and moves.lanes.target.transposes_4x4


def _unwrapped(statement: Statement, tile: Buffer) -> Statement:
    """Only the low byte of each element leaves the tile."""
    match statement:
        case Store(value=Cast(to=DType.UINT8, value=value)) if statement.buffer is tile:
            return replace(statement, value=value) if value.dtype is tile.dtype else statement
    return statement


def _cached(block: Block, record: _Record, fields: dict[int, Load | Store], moves: Moves) -> Block:
    buffer, size = record.buffer, integer(record.size)
    dtype = DType.INT32 if _widens(record, next(iter(fields.values())), moves) else buffer.dtype
    tile = scratch(f"{buffer.name}_fields", dtype, (size,))
    transfer = Transfer(tile, buffer, record.start, _unit(buffer), size, record.outward)
    block = through_tile(block, {access: integer(at) for at, access in fields.items()}, tile)
    if dtype is not buffer.dtype:
        block = tuple(_unwrapped(statement, tile) for statement in block)
    users = [at for at, statement in enumerate(block) if tile in statement.mentions]
    if not users:
        return block
    first, at = users[0], users[-1] + 1 if record.outward else users[0]
    return (*block[:first], Allocate(tile, tile.shape), *block[first:at], transfer, *block[at:])
