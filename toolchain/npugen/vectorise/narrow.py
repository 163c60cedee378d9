"""Running 8- and 16-bit integers in lanes of their own width, where that changes no result.

A narrow lane holds the low bits of a value. That is enough to add, multiply and store. Whatever
compares or divides needs operands that fit the lane, which their ranges must show.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from npugen.ir.arith.algebra import COMPARISONS, ONE, ZERO, call, cast, replace_in, select
from npugen.ir.arith.narrowing import MODULAR
from npugen.ir.arith.polynomial import slope
from npugen.ir.arith.ranges import Ranges
from npugen.ir.bounds import Bounds, of_dtype, union
from npugen.ir.expr import FALSE, TRUE, Call, Cast, Const, Expr, Var, integer, substitute
from npugen.loops.blocks import map_exprs
from npugen.loops.lanes import Lanes
from npugen.loops.nest import (
    Assign,
    Block,
    Do,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Prefetch,
    Statement,
    Store,
)
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target
from npugen.vectorise.borders import interior
from npugen.vectorise.primitives import plain, with_primitives
from npugen.vectorise.values import address, first_lane

_LANES = (DType.UINT8, DType.UINT16)
_SIGNED = {DType.UINT8: DType.INT8, DType.UINT16: DType.INT16}
# A narrow mask has all the bits of a lane set, or none.
_ON_MASKS = {"and": "bitand", "or": "bitor", "xor": "bitxor", "not": "invert"}


class _TooWide(Exception):
    """A value needs more bits than a lane has, or is no plain integer."""


def narrow_share(loop: Loop, target: Target) -> int:
    """How many usual vectors a narrow one of this loop stands for, or 0 if there is none."""
    loop = replace(loop, body=with_primitives(interior(Lanes.of(loop, target)).body))
    return next(
        (4 // x.itemsize for x in _LANES if in_narrow_lanes(loop, [{}] * (4 // x.itemsize))), 0
    )


def in_narrow_lanes(loop: Loop, copies: Sequence[Mapping[Var, Expr]]) -> Block:
    """One turn of a vector loop, or nothing. Each copy names its own counter and states."""
    for lane in (x for x in _LANES if len(copies) * x.itemsize % 4 == 0 and loop.when is TRUE):
        with suppress(_TooWide):
            narrowers = [_Narrower(loop, lane, copy) for copy in copies[:: 4 // lane.itemsize]]
            return tuple(each.statement(x) for x in _effects(loop.body, {}) for each in narrowers)
    return ()


def _effects(block: Block, values: dict[Var, Expr]) -> Iterator[Statement]:
    """The statements that act outside `block`, with values in place of its own variables."""
    for statement in block:
        known = partial(substitute, values=values)
        match statement:
            case Let(var=var, value=value):
                values[var] = known(value)
            case Fold(monoids=monoids, states=states):
                values |= zip(chain(*states), chain(*(x.identity for x in monoids)), strict=True)
                yield from _effects(statement.body, values)
            case Assign(vars=own, when=when) if own[0] in values:
                pairs = zip(own, statement.values, strict=True)
                values |= {var: known(select(when, new, var)) for var, new in pairs}
            case _:
                yield statement.map_exprs(known)


def _need(condition: object) -> None:
    if not condition:
        raise _TooWide


class _Narrower(Ranges):
    def __init__(self, loop: Loop, lane: DType, copy: Mapping[Var, Expr]) -> None:
        super().__init__({})
        self.loop, self.lane, self.bits, self.copy = loop, lane, 8 * lane.itemsize, copy
        self.vector = cache(self._vector)

    def _unwrapped(self, value: Expr) -> Bounds | None:
        if isinstance(value, Load) and value.dtype.is_integer:
            return of_dtype(value.buffer.dtype)
        return super()._unwrapped(value)

    def statement(self, statement: Statement) -> Statement:
        match statement:
            case Store(buffer=buffer, value=value, far=far):
                args = self._address(statement), self.vector(plain(cast(DType.INT32, value)))
                return Do(Call(self.lane, f"store_as{self.bits}", (*args, far or FALSE)), buffer)
            case Assign(vars=(state,), values=(Call(op="add" | "min" | "max") as step,)):
                _need((statement.when, step.args[0], state.dtype) == (TRUE, state, DType.INT32))
                words = replace(self._exact(f"{step.op}_in_words", step.args[1]), dtype=state.dtype)
                update = replace(statement, values=(replace(step, args=(state, words)),))
                return update.map_exprs(
                    partial(substitute, values={state: self.copy.get(state, state)})
                )
            case If(body=(Prefetch(), *_)):
                return map_exprs((statement,), self._first)[0]
        raise _TooWide

    def _first(self, expr: Expr) -> Expr:
        return first_lane(replace_in(expr, self.copy))

    def _address(self, access: Load | Store) -> Expr:
        (*rows, column), dtype = access.subscripts or (ZERO,), access.buffer.dtype
        _need(
            slope(column, self.loop.var) is ONE and all(self.loop.var not in x.free for x in rows)
        )
        _need(not dtype.is_float and dtype.itemsize <= self.lane.itemsize)
        return address(access.buffer, self._first(column))

    def _exact(self, op: str, *args: Expr) -> Call:
        """For an operation that needs the whole of each operand."""
        _need(all(x.dtype.is_integer for x in args))
        bounds = union(*map(self, args))
        _need(bounds.fit(self.lane) or bounds.fit(_SIGNED[self.lane]))
        op = op if bounds.fit(self.lane) else f"signed_{op}"
        return Call(self.lane, op, tuple(map(self.vector, args)))

    def _vector(self, node: Expr) -> Expr:
        lane, bits = self.lane, self.bits
        _need(not node.dtype.is_float and self.loop.changes & node.free <= {self.loop.var})
        match node:
            case _ if self.loop.var not in node.free:
                word = select(node, -1, 0) if node.dtype is DType.BOOL else node
                return Call(lane, f"splat_as{bits}", (cast(DType.INT32, word),))
            case Load() if node.when is TRUE:
                loaded = Call(lane, f"load_as{bits}", (self._address(node),))
                is_mask = node.dtype is DType.BOOL
                return Call(lane, "ne", (loaded, self.vector(ZERO))) if is_mask else loaded
            case Cast(value=value):
                return self.vector(value)
            case Call(op=op, args=args) if op in (*MODULAR, *_ON_MASKS):
                return Call(lane, _ON_MASKS.get(op, op), tuple(map(self.vector, args)))
            case Call(op="min" | "max" as op, args=(a, b)):
                # This drops a fold's identity, which fits no narrow lane.
                if self(a).high <= self(b).low or self(b).high <= self(a).low:
                    return self.vector(b if (self(a).high <= self(b).low) == (op == "max") else a)
                return self._exact(op, a, b)
            case Call(op=op, args=args) if op in (*COMPARISONS, "abs"):
                return self._exact(op, *args)
            case Call(op="shl", args=(a, Const(value=int(n)))) if 0 <= n < bits:
                return self.vector(call("mul", a, Const(a.dtype, 1 << n)))
            case Call(op="shr", args=(a, Const(value=int(n)))) if 0 <= n < bits:
                shift = self._exact("shift", a)
                return shift.with_operands((*shift.operands, integer(n)))
            case Call(op="floordiv" | "floordiv_small", args=(a, Const(value=int(n)))):
                _need(self(a).fit(lane) and 0 < n <= lane.highest)
                return Call(lane, "divide_by", (self.vector(a), integer(n)))
        raise _TooWide
