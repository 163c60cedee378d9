"""Scalar statements in `LANE` as explicit vector statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import filterfalse

from npugen.ir.arith.algebra import ONE, ZERO, add, all_of, call, conjuncts, constant, mul, select
from npugen.ir.expr import FALSE, TRUE, Call, Expr, Kind, Var, integer
from npugen.loops.lanes import LANE
from npugen.loops.nest import (
    Allocate,
    Assign,
    Buffer,
    Check,
    Do,
    Let,
    Prefetch,
    Statement,
    Store,
    Transfer,
)
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target
from npugen.vectorise.values import (
    Address,
    Int32Indices,
    VectorValues,
    address,
    first_lane,
    lane_step,
    varies,
    vector_call,
)

QUAD = 4
SHUFFLED_FIELDS = (2, 3, 4, 6, 8)


def is_4x4(transfer: Transfer, target: Target) -> bool:
    """Loads of four words do the costly part of the transposition."""
    is_words = target.transposes_4x4 and transfer.buffer.dtype.itemsize == 4
    return is_words and not transfer.outward and transfer.count is integer(QUAD)


@dataclass(frozen=True)
class Context:
    """`per_lane` buffers hold a vector for each element. `carried` states outlive the loop."""

    target: Target
    indices: Int32Indices
    per_lane: frozenset[Expr]
    carried: frozenset[Expr]

    def offset(self, buffer: Buffer, element: Expr) -> Expr:
        return add(mul(element, self.target.lanes), LANE) if buffer in self.per_lane else element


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

    @contextmanager
    def masked(self, counter: Var, condition: Expr) -> Iterator[None]:
        """For the body of a loop in which `counter` has a meaning only where `condition` holds."""
        outer = self.mask
        self.mask = self.masks[counter] = call("and", outer, condition)
        yield
        self.mask = outer

    @property
    def active(self) -> Expr:
        return call("and", self.tail, self.mask)

    def __call__(self, statement: Statement) -> Sequence[Statement]:
        match statement:
            case Let(var=var, value=value) if var.kind is Kind.VECTOR:
                return [Let(var, self.values(value))]
            case Assign(vars=(Var(kind=Kind.VECTOR) as first, *_)):
                # A state that outlives the loop must not take in the lanes past its end.
                is_carried = first in self.context.carried
                return [self._assign(statement, self.active if is_carried else self.mask)]
            case Store():
                return [self._store(statement)]
            case Check(condition=condition):
                failed = self.values(call("and", self.active, call("not", condition)))
                passed = call("not", vector_call("any", DType.BOOL, failed))
                culprit = statement.value and vector_call(
                    "lane_where", DType.INT64, self.values(statement.value), failed
                )
                return [replace(statement, condition=passed, value=culprit)]
            case Allocate(buffer=buffer, shape=shape) if buffer in self.context.per_lane:
                return [Allocate(buffer, (*shape, integer(self.context.target.lanes)))]
            case Transfer():
                return self._transfer(statement)
            case Prefetch(offset=offset):
                wanted = lane_step(offset) is not None
                return [replace(statement, offset=first_lane(offset))] if wanted else []
        return [statement]

    def _assign(self, update: Assign, mask: Expr) -> Assign:
        parts = list(conjuncts(update.when))
        mask = all_of([mask, *filter(varies, parts)])
        pairs = zip(update.values, update.vars, strict=True)
        values = tuple(self.values(select(mask, new, old)) for new, old in pairs)
        return Assign(update.vars, values, all_of(filterfalse(varies, parts)))

    def _store(self, store: Store) -> Statement:
        buffer, offset = store.buffer, self.context.offset(store.buffer, store.subscripts[0])
        if not varies(offset):
            return store
        mask = call("and", self._tail_of(buffer, offset), self.mask)
        effect = self.values.access("store", buffer, offset, mask, self.values(store.value))
        if store.far is not None and effect.op in ("store", "store_masked"):
            effect = vector_call(f"{effect.op}_far", effect.dtype, *effect.args, store.far)
        return Do(effect, buffer)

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
        elif not is_record and transfer.step is ONE and is_4x4(transfer, self.context.target):
            name, args = "load_quad_tile", (tile[0], *memory[:2], lanes)
        if transfer.tile.dtype is not transfer.buffer.dtype:
            assert is_record
            name = name.replace("records", "byte_records")
        return [Do(Call(DType.INT64, name, args), transfer.targets[0])]


def packed(stores: list[Statement], lanes: int) -> list[Statement]:
    """The copies of one store. Neighbouring vectors of a narrow type fill one register together."""
    match stores:
        case [Do(effect=Call(op="store" | "store_far" as op, args=(Address() as at, _, *far))), *_]:
            count = 4 // at.dtype.itemsize
        case _:
            return stores
    calls = [x.effect for x in stores[:count] if isinstance(x, Do) and isinstance(x.effect, Call)]
    wanted = [(op, replace(at, shift=at.shift + n * lanes)) for n in range(count)]
    if count < 2 or [(x.op, x.args[0]) for x in calls] != wanted:
        return stores
    args = (at, *(x.args[1] for x in calls), *(far or [FALSE]))
    return [
        Do(Call(calls[0].dtype, "store_packed", args), at.buffer),
        *packed(stores[count:], lanes),
    ]
