"""The type rules: which type each operation is done in, and the casts that get it there."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from npugen.ir import promotion
from npugen.ir.expr import Call, Const, Expr, Kind, Read, Var, integer, walk
from npugen.ir.numbers import (
    BOOL,
    FLOAT64,
    INT64,
    LITERAL_BITS,
    UINT64,
    Value,
    arms,
    call,
    cast,
    choices,
    constant,
    convert,
    fits,
    literal,
    logical,
    too_large,
    truth,
)
from npugen.ir.operations import OPERATIONS, Typing, interval
from npugen.ir.promotion import Type, exact_integer, includes
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import error

# float32 holds every integer up to here.
_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class Rules:
    """The rules in one column, whose `default_float` decides where nothing else does.

    `is_attribute` tells the weak integers that a caller can check, as they are made of attributes
    and constants. `must_fit` is told of each weak integer that may not wrap to the type it meets.
    With `keeps_functions`, `relu` and the like stay whole, for gradients of their own.
    """

    default_float: DType
    is_attribute: Callable[[Expr], bool] = lambda expr: False
    must_fit: Callable[[Expr, DType], None] = lambda expr, dtype: None
    keeps_functions: bool = False

    def apply(self, op: str, *values: Value) -> Value:
        """`op` of `values`, typed by the rule that its row in `OPERATIONS` names."""
        match OPERATIONS[op].typing:
            case Typing.ARITHMETIC:
                return self._arithmetic(op, *values)
            case Typing.BITWISE:
                return self._bitwise(op, *values)
            case Typing.EXTREMUM:
                return reduce(partial(self._extremum, op), values)
            case Typing.FLOATING:
                return self._math(op, *values)
            case Typing.ROUNDING:
                (value,) = values
                return self._applied(op, value.type, values) if value.dtype.is_float else value
            case Typing.COMPARISON:
                return self._compare(op, *values)
            case Typing.LOGICAL:
                return logical(op, *values)
            case Typing.SELECT:
                return self._select(*values)
        raise ValueError(f"only lowering may use `{op}`")

    def strong(self, type: Type) -> Type:
        if not type.weak:
            return type
        return Type(self.default_float if type.dtype.is_float else type.dtype)

    def join(self, *types: Type) -> Type:
        return promotion.join(types, self.default_float)

    def common(self, *values: Value) -> Type:
        """Like `join`, but literals and attributes take the type that they meet, where they can."""
        joined = self.join(*(value.type for value in values))
        if all(value.type.weak for value in values) or not any(v.type.weak for v in values):
            return joined
        met = self.join(*(value.type for value in values if not value.type.weak))
        weak = [value for value in values if value.type.weak and value.dtype is not BOOL]
        if met.dtype.is_float != joined.dtype.is_float or met.dtype is BOOL:
            return joined
        if met.dtype is not met.dtype.wide and all(_is_held(value, met.dtype) for value in weak):
            return met
        if met.dtype.is_float:
            return joined
        is_widened = met.limits is not None or met.unsigned
        if is_widened and met.is_unsigned and any(map(_needs_uint64, weak)):
            return Type(UINT64)
        return met if not is_widened and all(map(self._takes_any_type, weak)) else joined

    def numeric(self, op: str, *values: Value) -> Type:
        """The type that `op` is done in. Narrow integers get one that cannot wrap, if any does."""
        common, types = self.common(*values), [value.type for value in values]
        limits = [each.limits for each in types if each.limits]
        if common.limits is None or len(limits) < len(types):
            return replace(common, dtype=common.dtype.wide)
        return exact_integer(interval(op, *limits), types)

    def floating(self, *values: Value) -> Type:
        common = self.join(*(value.type for value in values))
        if common.weak:
            return Type(FLOAT64, weak=True)
        return Type(common.dtype.wide if common.dtype.is_float else self.default_float)

    def cast(self, value: Value, to: DType, weak: bool = False) -> Value:
        return Value(cast(value, to), Type(to, weak))

    def converted(self, value: Value, to: DType, modular: bool = True) -> Expr:
        """`value` as the `to` that it meets. A `modular` result is the same if a size wraps."""
        is_narrowed = value.type.is_weak_integer and to.is_integer and to is not INT64
        if is_narrowed and value.literal is None:
            is_constant = value.type.bounds is not None
            if not modular or (not is_constant and self.is_attribute(value.expr)):
                self.must_fit(value.expr, to)
        return convert(value, to)

    def _arithmetic(self, op: str, *values: Value) -> Value:
        if op == "div":
            return self._quotient(*values)
        if op == "pow":
            return self._power(*values)
        if op in ("neg", "abs") and values[0].dtype.is_float:
            return self._applied(op, values[0].type, values)
        return _exact(op, values) or self._applied(op, self.numeric(op, *values), values)

    def _bitwise(self, op: str, *values: Value) -> Value:
        if op in ("shl", "shr") or any(value.dtype is not BOOL for value in values):
            return self._integer_bits(op, *values)
        if op in ("bitand", "bitor") and _has_computed_subscript(values[1].expr):
            # `and` and `or` would guard the read, and so hide its IndexError.
            bits = self._integer_bits(op, *values)
            return self.cast(bits, BOOL, weak=bits.type.weak)
        return logical("not" if op == "invert" else op.removeprefix("bit"), *values)

    def _integer_bits(self, op: str, *values: Value) -> Value:
        type = self.numeric(op, *values)
        if type.dtype.is_float:
            names = " and ".join(dict.fromkeys(self.strong(v.type).dtype for v in values))
            raise error(
                "type-mismatch",
                f"bit operators need integers of a common type, not {names}",
                None,
                "cast first, as in `int64(x)`; a power is `**`, and conditions join with `and`",
            )
        return _exact(op, values) or self._applied(op, type, values)

    def _extremum(self, op: str, *values: Value) -> Value:
        common = self.common(*values)
        if common.dtype is BOOL:
            return self.cast(self._arithmetic(op, *values), BOOL, weak=common.weak)
        is_narrow = common.dtype is not common.dtype.wide
        return self._applied(op, common if is_narrow else self.numeric(op, *values), values)

    def _math(self, op: str, *values: Value) -> Value:
        type = self.floating(*values)
        if (result := OPERATIONS[op].result) is None:
            return self._applied(op, type, values)
        operands = (convert(value, type.dtype) for value in values)
        return Value(call(result, op, *operands), Type(result, all(v.type.weak for v in values)))

    def _select(self, condition: Value, chosen: Value, other: Value) -> Value:
        type = self.common(chosen, other)
        both = (self.converted(arm, type.dtype.wide) for arm in (chosen, other))
        return Value(call(type.dtype.wide, "select", truth(condition), *both), type)

    def _compare(self, op: str, left: Value, right: Value) -> Value:
        result = Type(BOOL, left.type.weak and right.type.weak)
        if left.dtype is BOOL and right.dtype is BOOL and op in ("eq", "ne"):
            differ = logical("xor", left, right)
            return differ if op == "ne" else logical("not", differ)
        if exact := _exact(op, (left, right)):
            return exact
        left, right = _comparable(left, right), _comparable(right, left)
        dtype = self.numeric("max", left, right).dtype
        if not left.dtype.is_float and not right.dtype.is_float:
            fitting = [t for t in (dtype, INT64, UINT64) if _holds(t, left) and _holds(t, right)]
            if not fitting:
                return Value(_compare_across_signs(op, left, right), result)
            dtype = fitting[0]
        return Value(call(BOOL, op, convert(left, dtype), convert(right, dtype)), result)

    def _takes_any_type(self, value: Value) -> bool:
        """True of a literal and an attribute, which raise if they do not fit. An index is int64."""
        return bool(choices(value.expr)) or (
            value.type.bounds is None and self.is_attribute(value.expr)
        )

    def _quotient(self, *values: Value) -> Value:
        is_whole = not any(value.dtype.is_float for value in values)
        limits = [value.type.limits for value in values if not value.type.weak]
        is_large = not all(each and each.magnitude <= _EXACT_IN_FLOAT32 for each in limits)
        type = Type(FLOAT64) if is_whole and is_large else self.floating(*values)
        return self._applied("div", type, values)

    def _power(self, base: Value, exponent: Value) -> Value:
        power = exponent.literal
        is_negated = isinstance(exponent.expr, Call) and exponent.expr.op == "neg"
        if base.type.weak and exponent.type.weak and (is_negated or (power or 0) < 0):
            return self._applied("pow", self.floating(base), (base, exponent))
        if exact := _exact("pow", (base, exponent)):
            return exact
        type = self.numeric("pow", base, exponent)
        if power not in (0.5, 2, 3, 4):
            return self._applied("pow", type, (base, exponent))
        x = convert(base, type.dtype)
        if power == 0.5:
            return Value(call(type.dtype, "sqrt", x), type)
        square = call(type.dtype, "mul", x, x)
        factor = x if power == 3 else square
        return Value(square if power == 2 else call(type.dtype, "mul", square, factor), type)

    def _applied(self, op: str, type: Type, values: tuple[Value, ...]) -> Value:
        wide, modular = type.dtype.wide, OPERATIONS[op].is_modular
        return Value(call(wide, op, *(self.converted(v, wide, modular) for v in values)), type)


def _exact(op: str, values: tuple[Value, ...]) -> Value | None:
    """Integer literals combine without wrapping, so that `2**64 - 1` is that number."""
    numbers = [value.literal for value in values if isinstance(value.literal, int)]
    exact = OPERATIONS[op].exact
    if exact is None or len(numbers) < len(values):
        return None
    if op in ("pow", "shl") and numbers[1] > LITERAL_BITS:
        raise too_large()
    return literal(exact(*map(int, numbers)))


def _has_computed_subscript(expr: Expr) -> bool:
    reads = (node for node in walk([expr]) if isinstance(node, Read))
    return any(not isinstance(at, Var | Const) for read in reads for at in read.subscripts)


def _is_held(value: Value, dtype: DType) -> bool:
    """Whether `value` is a literal that `dtype` holds exactly."""
    return value.literal is not None and constant(value.literal, dtype).value == value.literal


def _needs_uint64(value: Value) -> bool:
    return any(number > INT64.highest for number in choices(value.expr))


def _comparable(value: Value, other: Value) -> Value:
    """`value` in the form in which it is compared with `other`."""
    if other.dtype.is_float:
        # NumPy rounds a Python number to the array's type, so that float16 0.1 equals 0.1.
        has_index = any(var.kind is Kind.INDEX for arm in arms(value.expr) for var in arm.free)
        is_number = value.type.weak and not has_index
        is_rounded = is_number and other.dtype.itemsize == 2
        return Value(cast(value, other.dtype), other.type) if is_rounded else value
    if isinstance(value.literal, int) and not INT64.lowest <= value.literal <= UINT64.highest:
        return literal(math.copysign(math.inf, value.literal))
    # In float32, 999999999 would not be less than 1e9.
    is_rounded = value.type == Type(FLOAT64, weak=True) and other.dtype.itemsize >= 4
    return Value(value.expr, Type(FLOAT64)) if is_rounded else value


def _compare_across_signs(op: str, left: Value, right: Value) -> Expr:
    """A uint64 against a signed integer, which no one type holds."""
    signed_left = not _holds(UINT64, left)
    signed = convert(left if signed_left else right, INT64)
    negative = call(BOOL, "lt", signed, integer(0))
    as_unsigned = call(BOOL, op, cast(left, UINT64), cast(right, UINT64))
    if op == "ne" or op in (("lt", "le") if signed_left else ("gt", "ge")):
        return call(BOOL, "or", as_unsigned, negative)
    return call(BOOL, "and", as_unsigned, call(BOOL, "not", negative))


def _holds(dtype: DType, value: Value) -> bool:
    """Whether `dtype` is an integer type that holds whatever the integer `value` may be."""
    if not dtype.is_integer:
        return False
    return includes(dtype, value.dtype) if value.literal is None else fits(value.literal, dtype)
