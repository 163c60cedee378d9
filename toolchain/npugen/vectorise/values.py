"""Scalar expressions in `LANE` as explicit vector expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from npugen.ir.arith.algebra import (
    COMPARISONS,
    ONE,
    ZERO,
    add,
    all_of,
    call,
    cast,
    ceildiv,
    constant,
    is_tame,
    mul,
    product,
    replace_in,
    slack,
    sub,
)
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.narrowing import low_word
from npugen.ir.arith.polynomial import Polynomial, polynomial, slope, sort_key
from npugen.ir.expr import OUTER_SIZE, TRUE, Axis, Call, Cast, Const, Expr, Kind, Var, integer
from npugen.ir.memo import memoized
from npugen.ir.program import Role
from npugen.loops.lanes import LANE
from npugen.loops.layout import BatchOffset, Stretch, Stride, stride
from npugen.loops.nest import Buffer, Load
from npugen.runtime.dtypes import DType

_MAKES_VECTORS = ("splat", "iota", "lanes_", "load")
_MAKES_SCALARS = {"lane", "lane_where", "any"}
_INT32 = 1 << 31


class Address(Expr):
    """`shift` stays apart from `offset`, so that the C compiler gives neighbours one register."""

    buffer: Buffer
    offset: Expr
    shift: int = 0

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.buffer, self.offset

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        assert isinstance(operands[0], Buffer)
        return Address(self.dtype, operands[0], operands[1], self.shift)


def address(buffer: Buffer, offset: Expr) -> Address:
    return Address(buffer.dtype, buffer, *_less_its_constant(offset))


def _less_its_constant(offset: Expr) -> tuple[Expr, int]:
    match offset:
        case Call(op="add" | "sub" as op, args=(rest, Const(value=int(shift)))):
            return rest, shift if op == "add" else -shift
        case Call(op="add", args=(base, inner)) if (found := _less_its_constant(inner))[1]:
            return Call(offset.dtype, "add", (base, found[0])), found[1]
    return offset, 0


@memoized
def is_vector(expr: Expr) -> bool:
    if isinstance(expr, Call):
        return expr.op.startswith(_MAKES_VECTORS) or (
            expr.op not in _MAKES_SCALARS and any(map(is_vector, expr.args))
        )
    if isinstance(expr, Cast):
        return is_vector(expr.value)
    return isinstance(expr, Var) and expr.kind is Kind.VECTOR


def vector_call(op: str, dtype: DType, *args: Expr) -> Call:
    return Call(dtype, op, args)


def varies(expr: Expr) -> bool:
    return any(var is LANE or var.kind is Kind.VECTOR for var in expr.free)


def lane_step(expr: Expr) -> Expr | None:
    return None if any(v.kind is Kind.VECTOR for v in expr.free) else slope(expr, LANE)


def first_lane(expr: Expr) -> Expr:
    return replace_in(expr, {LANE: ZERO})


class Int32Indices:
    """Indices are int64, but 32-bit lanes are twice as fast. This says when they will do.

    What it relies on gathers in `assumed`; without that list, only the types may decide.
    """

    def __init__(self, axes: Sequence[Axis], assumed: list[Expr] | None) -> None:
        self.axes, self.assumed = axes, assumed

    def fits(self, expr: Expr) -> bool:
        match expr:
            case Const(value=value):
                return -_INT32 <= value < _INT32
            case Cast(value=value):
                return value.dtype in (DType.INT32, DType.BOOL)
            case Call(op="min" | "max" | "select", args=(*_, a, b)):
                return self.fits(a) and self.fits(b)
        if self.assumed is None or not is_tame(expr):
            return False
        low, high = (bound(expr, self.axes, upper=upper) for upper in (False, True))
        if low is None or high is None:
            return False
        if any(var.kind not in (Kind.SIZE, Kind.SMALL) for var in low.free | high.free):
            return False
        self.assumed += [call("lt", -_INT32, low), call("lt", high, _INT32)]
        return True

    def spans_little(self, buffer: Buffer) -> bool:
        """Whether every offset into `buffer` fits, but for that of the outer batch axes."""
        if self.assumed is None or any(
            v.kind is Kind.POINTER for x in buffer.shape for v in x.free
        ):
            return False
        if buffer.role not in (Role.INPUT, Role.OUTPUT):
            span = mul(product(buffer.shape), 64)
        else:
            span = ZERO
            for position, stored in enumerate(buffer.stored_axes):
                if (size := buffer.shape[stored.axis]) is not OUTER_SIZE:
                    span = add(span, mul(size, call("abs", stride(buffer, position))))
        if any(var.kind is Kind.INDEX for var in span.free):
            return False
        self.assumed.append(call("lt", span, _INT32))
        return True

    def low_bits(self, expr: Expr) -> Expr:
        """`expr` wrapped to int32, and computed in int32 as far as that is the same."""
        return low_word(expr, self.fits, lambda node: varies(node) and lane_step(node) is None)


class VectorValues:
    """`masks` gives, for the counter of a loop, the lanes in which it has a meaning.

    `tail` gives the lanes that may touch a buffer at an offset, in the last vector of a loop.
    """

    def __init__(
        self,
        indices: Int32Indices,
        masks: Mapping[Var, Expr],
        tail: Callable[[Buffer, Expr], Expr] = lambda buffer, offset: TRUE,
    ) -> None:
        self.indices, self.masks, self.tail = indices, masks, tail
        self._done: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._done:
            self._done[expr] = self._vector(expr) if varies(expr) else _splat(expr)
        return self._done[expr]

    def _vector(self, expr: Expr) -> Expr:
        match expr:
            case Load(buffer=buffer, subscripts=(offset,)):
                counters = sorted(expr.free & self.masks.keys(), key=sort_key)
                masks = (self.masks[var] for var in counters)
                mask = all_of([self.tail(buffer, offset), *masks, expr.when])
                return self.access("load", buffer, offset, mask)
            case _ if expr.dtype is DType.INT64 and (step := lane_step(expr)) is not None:
                return _ramp(first_lane(expr), step, lambda x: x)
            case Cast(to=to, value=value) if value.dtype is DType.INT64:
                return self._from_int64(to, value)
            case Call(op=op, args=(a, b)) if op in COMPARISONS and a.dtype is DType.INT64:
                return self._comparison(expr, op, a, b)
            case Call(op="mul", args=(a, Const() as n) | (Const() as n, a)) if _is_awkward(n):
                return vector_call("mul_by", a.dtype, self(a), n)
            case Call(op=op, args=(a, Const(value=int(n)))) if a.dtype.is_integer:
                if op in ("shl", "shr") and 0 <= n < 8 * a.dtype.itemsize:
                    return vector_call(f"{op}_by", a.dtype, self(a), integer(n))
                if op == "floordiv" and n > 0 and n.bit_count() == 1:
                    return vector_call("shr_by", a.dtype, self(a), integer(n.bit_length() - 1))
                if op == "mod" and n > 0 and n.bit_count() == 1:
                    return self(Call(a.dtype, "bitand", (a, Const(a.dtype, n - 1))))
        return expr.with_operands(tuple(map(self, expr.operands)))

    def _from_int64(self, to: DType, value: Expr) -> Expr:
        if to is DType.INT32:
            if (step := lane_step(value)) is not None:
                return _ramp(first_lane(value), step, lambda x: cast(to, x))
            if (low := self.indices.low_bits(value)) is not cast(to, value):
                return self(low)
        elif to is DType.UINT32 or (to is not DType.UINT64 and self.indices.fits(value)):
            return Cast(to, to, self(self.indices.low_bits(value)))
        return Cast(to, to, self(value))

    def _comparison(self, whole: Expr, op: str, a: Expr, b: Expr) -> Expr:
        margin = slack(whole)
        if margin is not None and (step := constant(lane_step(margin.expr()) or ZERO)):
            start = first_lane(margin.expr())
            if step < 0:
                return vector_call(
                    "lanes_below", DType.BOOL, add(call("floordiv", start, -step), 1)
                )
            return vector_call("lanes_from", DType.BOOL, ceildiv(sub(0, start), step))
        if self.indices.fits(a) and self.indices.fits(b):
            a, b = self.indices.low_bits(a), self.indices.low_bits(b)
        return vector_call(op, DType.BOOL, self(a), self(b))

    def access(self, op: str, buffer: Buffer, offset: Expr, mask: Expr, *value: Expr) -> Call:
        """A `load` or a `store` of one vector, by the cheapest means that its offsets allow."""
        dtype, step = buffer.dtype.wide, lane_step(offset)
        if step is ONE:
            start = address(buffer, first_lane(offset))
            if mask is TRUE:
                return vector_call(op, dtype, start, *value)
            if op == "load" and not varies(mask):
                return vector_call("load_if", dtype, start, mask)
            return vector_call(f"{op}_masked", dtype, start, *value, self(mask))
        if isinstance(step, Stretch):
            start = address(buffer, first_lane(offset))
            if mask is TRUE:
                return vector_call("load_stretched", dtype, start, step)
            return vector_call("load_stretched_masked", dtype, start, step, self(mask))
        if step is not None:
            start = address(buffer, first_lane(offset))
            return vector_call(f"{op}_strided", dtype, start, step, *value, self(mask))
        if op == "store":
            return vector_call(
                "scatter", dtype, address(buffer, ZERO), self(offset), *value, self(mask)
            )
        base = _uniform_axes(offset)
        rest = offset if base is ZERO else (polynomial(offset) - polynomial(base)).expr()
        start = address(buffer, base)
        low = self.indices.low_bits(rest)
        if low is not Cast(DType.INT32, DType.INT32, rest) and self.indices.spans_little(buffer):
            return vector_call("gather32", dtype, start, self(low), self(mask))
        return vector_call("gather", dtype, start, self(rest), self(mask))


def _uniform_axes(offset: Expr) -> Expr:
    """The part of an offset that comes from the subscripts which all lanes share."""
    whole, base = polynomial(offset), Polynomial(())
    for atom in whole.atoms:
        factor = whole.split(atom)[0]
        if isinstance(atom, BatchOffset | Stride) and not varies(factor.expr()):
            whole, base = whole.split(atom)[1], base + factor * polynomial(atom)
    return base.expr()


def _is_awkward(factor: Const) -> bool:
    """Whether a 32-bit factor takes more than a shift or two."""
    return factor.dtype in (DType.INT32, DType.UINT32) and int(factor.value).bit_count() > 2


def _splat(scalar: Expr) -> Expr:
    return vector_call("splat", scalar.dtype, scalar)


def _ramp(start: Expr, step: Expr, convert: Callable[[Expr], Expr]) -> Expr:
    """The constant part of `start` goes with the steps, so that copies share one splat."""
    shift = polynomial(start).constant
    first = _splat(convert(sub(start, shift)))
    steps = vector_call("iota", first.dtype)
    if step is not ONE:
        steps = vector_call("mul", first.dtype, steps, _splat(convert(step)))
    if shift:
        steps = vector_call("add", first.dtype, steps, _splat(convert(integer(shift))))
    return vector_call("add", first.dtype, first, steps)
