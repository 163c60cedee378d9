"""Scalar statements in `LANE` as explicit vector statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npugen.ir.arith.algebra import ONE, ZERO, add, all_of, call, conjuncts, constant, mul, select
from npugen.ir.expr import TRUE, Call, Expr, Kind, Var, integer
from npugen.loops.lanes import LANE
from npugen.loops.nest import (
    Allocate,
    Assign,
    Block,
    Buffer,
    Check,
    Do,
    If,
    Let,
    Loop,
    Prefetch,
    Statement,
    Store,
    Transfer,
)
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target
from npugen.vectorise.transfers import SHUFFLED_FIELDS, is_quad
from npugen.vectorise.values import (
    Int32Indices,
    VectorValues,
    address,
    first_lane,
    lane_step,
    varies,
    vector_call,
)


@dataclass(frozen=True)
class Context:
    """`per_lane` buffers hold a vector for each element. `carried` states outlive the loop."""

    target: Target
    indices: Int32Indices
    per_lane: frozenset[Expr]
    carried: frozenset[Expr]

    def offset(self, buffer: Buffer, element: Expr) -> Expr:
        return add(mul(element, self.target.lanes), LANE) if buffer in self.per_lane else element


def _uniform(condition: Expr) -> Expr:
    return all_of(part for part in conjuncts(condition) if not varies(part))


def _varying(condition: Expr) -> Expr:
    return all_of(filter(varies, conjuncts(condition)))


class VectorStatements:
    """With `live`, only that many lanes from the first take part."""

    def __init__(self, context: Context, live: Expr | None) -> None:
        self.context, self.live = context, live
        self.tail = TRUE if live is None else call("lt", LANE, live)
        self.masks: dict[Var, Expr] = {}
        self.mask: Expr = TRUE
        self.values = VectorValues(context.indices, self.masks, self._tail_of)

    def _tail_of(self, buffer: Buffer, offset: Expr) -> Expr:
        # A lane's own slot exists even where the lane is past the end.
        is_own_slot = buffer in self.context.per_lane and lane_step(offset) is ONE
        return TRUE if is_own_slot else self.tail

    def _block(self, block: Block, condition: Expr) -> Block:
        """`block`, where `condition` holds: in a branch as far as all lanes agree on that."""
        outer, self.mask = self.mask, call("and", self.mask, _varying(condition))
        body = tuple(result for statement in block for result in self(statement))
        self.mask = outer
        return body if _uniform(condition) is TRUE else (If(_uniform(condition), body),)

    def __call__(self, statement: Statement) -> Sequence[Statement]:
        active = call("and", self.tail, self.mask)
        match statement:
            case Loop(var=var, when=when):
                self.masks[var] = call("and", self.mask, _varying(when))
                return [replace(statement, when=TRUE, body=self._block(statement.body, when))]
            case If(condition=condition, body=body):
                # Only the vector loop's own condition varies, and it spans the whole body.
                self.masks.setdefault(LANE, _varying(condition))
                return self._block(body, condition)
            case Let(var=var, value=Call(op="widest", args=(count,))):
                return list(self._widest(var, select(active, count, 0)))
            case Let(var=var, value=value) if var.kind is Kind.VECTOR:
                return [Let(var, self.values(value))]
            case Assign(vars=(Var(kind=Kind.VECTOR) as first, *_)):
                # A state that outlives the loop must not take in the lanes past its end.
                return [
                    self._assign(statement, active if first in self.context.carried else self.mask)
                ]
            case Store():
                return [self._store(statement)]
            case Check(condition=condition):
                failed = self.values(call("and", active, call("not", condition)))
                passed = call("not", vector_call("any", DType.BOOL, failed))
                return [replace(statement, condition=passed)]
            case Allocate(buffer=buffer, shape=shape) if buffer in self.context.per_lane:
                return [Allocate(buffer, (*shape, integer(self.context.target.lanes)))]
            case Transfer():
                return self._transfer(statement)
            case Prefetch(offset=offset):
                wanted = statement.every > 1 or lane_step(offset) is not None
                return [replace(statement, offset=first_lane(offset))] if wanted else []
        return [statement]

    def _assign(self, update: Assign, mask: Expr) -> Assign:
        mask = call("and", mask, _varying(update.when))
        pairs = zip(update.values, update.vars, strict=True)
        values = tuple(self.values(select(mask, new, old)) for new, old in pairs)
        return Assign(update.vars, values, _uniform(update.when))

    def _store(self, store: Store) -> Statement:
        buffer, offset = store.buffer, self.context.offset(store.buffer, store.subscripts[0])
        if not varies(offset):
            return store
        mask = call("and", self._tail_of(buffer, offset), self.mask)
        effect = self.values.access("store", buffer, offset, mask, self.values(store.value))
        if store.far is not None and effect.op in ("store", "store_masked"):
            effect = vector_call(f"{effect.op}_far", effect.dtype, *effect.args, store.far)
        return Do(effect, buffer)

    def _widest(self, var: Var, count: Expr) -> Iterator[Statement]:
        most = self.values(count)
        for halving in range(1, self.context.target.lanes.bit_length()):
            size = integer(self.context.target.lanes >> halving)
            odds = vector_call("odds", most.dtype, most, most, size)
            most = vector_call("max", most.dtype, most, odds)
        yield Let(var, vector_call("lane", var.dtype, most, ZERO))

    def _transfer(self, transfer: Transfer) -> list[Statement]:
        width, count = integer(self.context.target.lanes), transfer.count
        lanes = width if self.live is None else call("min", self.live, width)
        apart = lane_step(transfer.offset)
        assert apart is not None
        tile: tuple[Expr, ...] = address(transfer.tile, ZERO), width
        memory: tuple[Expr, ...] = (address(transfer.buffer, first_lane(transfer.offset)),)
        is_dense = transfer.step is ONE and apart is count
        is_record = is_dense and constant(count) in SHUFFLED_FIELDS
        memory += () if is_record else (apart, transfer.step)
        name = f"{'store' if transfer.outward else 'load'}_{'records' if is_record else 'tile'}"
        args = (*(memory + tile if transfer.outward else tile + memory), count, lanes)
        if is_record and transfer.far is not None:
            name, args = "stream_records", (*args, transfer.far)
        elif transfer.buffer.stretches and constant(count) in SHUFFLED_FIELDS and not is_record:
            name = "load_stretched_records"
        elif not is_record and transfer.step is ONE and is_quad(transfer, self.context.target):
            name, args = "load_quad_tile", (tile[0], *memory[:2], lanes)
        if transfer.tile.dtype is not transfer.buffer.dtype:
            assert is_record
            name = name.replace("records", "byte_records")
        return [Do(Call(DType.INT64, name, args), transfer.targets[0])]
