"""Staging data through small tiles, where a vector loop would otherwise gather or scatter.

A tile holds one vector for each step of an inner loop, or for each field of a record. It is filled
by transposing in registers. A tile that a loop reuses is filled once, outside that loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from npugen.ir.expr import TRUE, Expr, Var, integer, substitute
from npugen.ir.program import Role
from npugen.lower.integers.algebra import ONE, ZERO, add, call, constant, replace_in, sub
from npugen.lower.integers.polynomial import polynomial, slope, sort_key
from npugen.lower.layout import MOST_FIELDS, dense_strides, field_count, stride
from npugen.lower.nest import (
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
    accesses,
    fresh,
    load,
    loops,
    map_exprs,
    rename,
    scratch,
    statements,
    transform,
)
from npugen.lower.plan import Plan
from npugen.lower.vectors.lanes import Lanes

_STRIP = 64
_JAMMED_STRIP = 48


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
            stager = _Stager(Lanes.of(statement, width), dense)
            statement = replace(statement, body=stager.block(statement.body, None))
        yield statement

    block = transform(block, rule)
    fixed = needed_strides(block, width, dense)
    return map_exprs(block, lambda expr: replace_in(expr, fixed)), fixed


def needed_strides(block: Block, width: int, dense: Mapping[Var, Expr]) -> dict[Var, Expr]:
    fixed: dict[Var, Expr] = {}
    for loop in (loop for loop in loops(block) if loop.mode is Mode.VECTOR):
        lanes = Lanes.of(loop, width)
        steps = [lanes.step(access.subscripts[0]) for access in accesses(loop.body)]
        for transfer in statements(loop.body):
            if isinstance(transfer, Transfer) and constant(transfer.count):
                steps += [lanes.step(transfer.offset), transfer.step]
        for step in filter(None, steps):
            if constant(replace_in(step, dense)) is not None:
                fixed |= {
                    var: dense[var] for var in sorted(step.free, key=sort_key) if var in dense
                }
    return fixed


class _Stager:
    def __init__(self, lanes: Lanes, dense: Mapping[Var, Expr]) -> None:
        self.lanes, self.dense = lanes, dense
        passes = Counter(
            buffer
            for loop in loops(lanes.loop.body)
            for buffer in {
                x.buffer for x in accesses(loop.body) if loop.var in x.subscripts[0].free
            }
        )
        self.reread = {buffer for buffer, count in passes.items() if count > 1} - lanes.loop.changes

    def _dense(self, expr: Expr | None) -> int | None:
        return None if expr is None else constant(replace_in(expr, self.dense))

    def _is_movable(self, access: Load | Store) -> bool:
        """Whether each lane has its own run of elements, all of which exist."""
        if isinstance(access, Load) and access.when is not TRUE:
            return False
        # An offset may read a tile by now, and so differ between lanes in ways unknown here.
        if any(isinstance(x, Buffer) and x.role is Role.LOCAL for x in access.subscripts[0].free):
            return False
        step = self.lanes.step(access.subscripts[0])
        return access.buffer not in self.lanes.varying and step is not None and step is not ZERO

    def _is_contiguous(self, access: Load | Store) -> bool:
        return self._dense(self.lanes.step(access.subscripts[0])) == 1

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
        return self._records(_without_refills(tuple(done)))

    def _along(self, loop: Loop, around: Loop | None) -> Block:
        """Tiles for the accesses that walk through memory as `loop` advances."""
        inner = frozenset[Var]().union(*(statement.changes for statement in loop.body))
        ragged = any(x.when is not TRUE for x in loops(loop.body))
        whole: list[Load | Store] = []
        strips: list[Load | Store] = []
        for access in accesses(loop.body) if not ragged and loop.mode is not Mode.UNROLL else ():
            (offset,) = access.subscripts
            step = slope(offset, loop.var)
            if step in (None, ZERO) or offset.free & inner or not self._is_movable(access):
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
        return is_reused and (around.mode is Mode.JAM or not self._is_contiguous(access))

    def _transposes(self, access: Load | Store, step: Expr | None) -> bool:
        return not self._is_contiguous(access) and self._dense(step) == 1

    def _records(self, block: Block) -> Block:
        """Tiles for accesses that differ only in a literal position."""
        changed = frozenset[Var]().union(*(statement.changes for statement in block))
        plain = [statement for statement in block if not statement.children]
        groups: dict[tuple[Buffer, Expr, int, bool], dict[int, Load | Store]] = {}
        for access in accesses(tuple(plain)):
            if self._is_movable(access) and (record := self._record(access)):
                start, field, size = record
                key = access.buffer, start, size, isinstance(access, Store)
                groups.setdefault(key, {})[field] = access
        for (buffer, start, size, outward), fields in groups.items():
            readable = buffer not in changed and field_count(buffer) == size
            if outward:
                users = [x for x in accesses(block) if x.buffer is buffer]
                if len(fields) == size and all(isinstance(x, Store) for x in users):
                    block = _through_record(block, start, size, fields)
            elif readable or (len(fields) == size and buffer not in changed):
                block = _through_record(block, start, size, fields)
        return block

    def _record(self, access: Load | Store) -> tuple[Expr, int, int] | None:
        """The offset where the access's record starts, its field and the number of fields."""
        buffer, (offset,) = access.buffer, access.subscripts
        unit = _unit(buffer)
        position = polynomial(offset) if unit is ONE else polynomial(offset).split(unit)[0]
        size = field_count(buffer) if position.is_constant else None
        if size is None and field_count(buffer) is None:
            size = self._dense(self.lanes.step(offset))
        if size is None or not 2 <= size <= MOST_FIELDS:
            return None
        field = position.constant % size
        return sub(offset, call("mul", unit, field)), field, size


def _unit(buffer: Buffer) -> Expr:
    is_argument = buffer.role in (Role.INPUT, Role.OUTPUT)
    return stride(buffer, len(buffer.stored_axes) - 1) if is_argument else ONE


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
        body = _redirected(body, {access: at}, tile)
    return tuple(before), replace(loop, body=body), tuple(after)


def _through_record(block: Block, start: Expr, size: int, fields: dict[int, Load | Store]) -> Block:
    some = next(iter(fields.values()))
    tile = scratch(f"{some.buffer.name}_fields", some.buffer.dtype, (integer(size),))
    outward = isinstance(some, Store)
    transfer = Transfer(tile, some.buffer, start, _unit(some.buffer), integer(size), outward)
    block = _redirected(block, {access: integer(at) for at, access in fields.items()}, tile)
    users = [at for at, statement in enumerate(block) if tile in statement.mentions]
    if not users:
        return block
    first, at = users[0], users[-1] + 1 if outward else users[0]
    return (*block[:first], Allocate(tile, tile.shape), *block[first:at], transfer, *block[at:])


def _redirected(block: Block, places: Mapping[Load | Store, Expr], tile: Buffer) -> Block:
    loads = {old: load(tile, at) for old, at in places.items() if isinstance(old, Load)}
    stores = {(x.buffer, x.subscripts): at for x, at in places.items() if isinstance(x, Store)}

    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Store) and (statement.buffer, statement.subscripts) in stores:
            statement = Store(
                tile, (stores[statement.buffer, statement.subscripts],), statement.value
            )
        yield statement.map_exprs(lambda expr: substitute(expr, loads))

    return transform(block, rule)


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
