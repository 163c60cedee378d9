"""The type rules: which type each operation is done in, and the casts that get it there."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from npugen.ir import operations
from npugen.ir.expr import FALSE, TRUE, Call, Cast, Const, Expr, integer
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import SpecError, error, shown

BOOL, INT32, INT64, UINT64 = DType.BOOL, DType.INT32, DType.INT64, DType.UINT64
FLOAT32, FLOAT64 = DType.FLOAT32, DType.FLOAT64


@dataclass(frozen=True)
class Type:
    """`dtype` is narrow where the value is known to be one of that type, as a plain read is.

    A weak value takes the type of what it meets, and until then is int64, float64 or bool.
    """

    dtype: DType
    weak: bool = False


@dataclass(frozen=True)
class Value:
    """`expr` has the type `type.dtype.wide`."""

    expr: Expr
    type: Type

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def literal(self) -> int | float | None:
        return self.expr.value if self.type.weak and isinstance(self.expr, Const) else None


def weak(expr: Expr) -> Value:
    return Value(expr, Type(expr.dtype, weak=True))


def literal(number: int | float) -> Value:
    """An integer may lie outside int64 here. `convert` checks it against the type that it meets."""
    if isinstance(number, bool):
        return weak(TRUE if number else FALSE)
    if isinstance(number, int) and number.bit_length() > _LITERAL_BITS:
        raise _too_large()
    return weak(Const(INT64 if isinstance(number, int) else FLOAT64, number))


def call(dtype: DType, op: str, *args: Expr) -> Expr:
    """A `Call`, or its value if its operands are constants."""
    constants = [np.array(arg.value, arg.dtype.numpy) for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        return Const(dtype, operations.apply(op, *constants).item())
    if op in ("and", "or") and args[0] is (TRUE if op == "and" else FALSE):
        return args[1]
    return Call(dtype, op, args)


def cast(value: Value, to: DType) -> Expr:
    """`value` as a `to`, held in `to.wide`."""
    expr = value.expr
    if value.dtype is to or (expr.dtype is to.wide and _includes(to, value.dtype)):
        return fitted(value)
    if to is BOOL:
        return call(BOOL, "ne", fitted(value), constant(0, expr.dtype))
    if isinstance(expr, Const):
        return constant(expr.value, to)
    if value.type.weak and _chooses_constants(expr):
        condition, *branches = expr.operands
        return call(to.wide, "select", condition, *(cast(weak(arm), to) for arm in branches))
    return Cast(to.wide, to, expr)


def convert(value: Value, to: DType) -> Expr:
    """A cast that the formula does not spell out, which therefore may not change a literal."""
    if value.type.weak and value.dtype is INT64 and to.is_integer:
        for number in _choices(value.expr):
            if not _fits(number, to):
                raise _overflow(number, to)
    return cast(value, to)


def fitted(value: Value) -> Expr:
    """The expression of a value that meets no other type."""
    if isinstance(value.literal, int) and not _fits(value.literal, INT64):
        raise _overflow(value.literal, INT64)
    return value.expr


def constant(number: int | float, dtype: DType) -> Const:
    if isinstance(number, int) and not _fits(number, INT64):
        number = float(number) if dtype.is_float else (number + 2**63) % 2**64 - 2**63
    return Const(dtype.wide, operations.cast_wide(np.array(number), dtype).item())


def truth(value: Value) -> Expr:
    return cast(value, BOOL)


def logical(op: str, *values: Value) -> Value:
    expr = call(BOOL, op, *map(truth, values))
    return Value(expr, Type(BOOL, all(value.type.weak for value in values)))


@dataclass(frozen=True)
class Rules:
    """The rules in one column, whose `default_float` decides where nothing else does.

    `must_fit` is told of each weak integer that would give another answer if it wrapped.
    """

    default_float: DType
    must_fit: Callable[[Expr, DType], None] = lambda expr, dtype: None

    def strong(self, type: Type) -> Type:
        return Type(self.default_float if type.weak and type.dtype.is_float else type.dtype)

    def join(self, *types: Type) -> Type:
        """The type that holds a value of any of `types`."""
        firm = [t.dtype for t in types if not t.weak and t.dtype is not BOOL]
        loose = [t.dtype for t in types if t.weak or t.dtype is BOOL]
        if not firm:
            joined = Type(reduce(_promote, loose), weak=True)
            return joined if all(t.weak for t in types) else self.strong(joined)
        dtype = reduce(_promote, firm)
        if FLOAT64 in loose and not dtype.is_float:
            return Type(self.default_float)
        exact = all(other is BOOL for other in loose) and all(_includes(dtype, t) for t in firm)
        return Type(dtype if exact else dtype.wide)

    def common(self, *values: Value) -> Type:
        """Like `join`, but literals that a narrow type holds exactly do not widen it."""
        joined = self.join(*(value.type for value in values))
        literals = [v.literal for v in values if v.literal is not None and v.dtype is not BOOL]
        others = [v.type for v in values if v.literal is None or v.dtype is BOOL]
        if not literals or not others or joined.weak:
            return joined
        # A bool beside a small literal is an int32, which keeps masks in narrow lanes.
        narrow = self.join(*others).dtype
        narrow = INT32 if narrow is BOOL else narrow
        exact = all(constant(number, narrow).value == number for number in literals)
        return Type(narrow) if exact and narrow.is_float == joined.dtype.is_float else joined

    def numeric(self, *values: Value) -> Type:
        """The type that arithmetic on `values` is done in."""
        common = self.common(*values)
        if common.dtype is BOOL:
            return Type(INT64 if common.weak else INT32, common.weak)
        return Type(common.dtype.wide, common.weak)

    def floating(self, *values: Value) -> Type:
        common = self.join(*(value.type for value in values))
        if common.weak:
            return Type(FLOAT64, weak=True)
        return Type(common.dtype.wide if common.dtype.is_float else self.default_float)

    def arithmetic(self, op: str, *values: Value) -> Value:
        if op == "div":
            return self._applied(op, self.floating(*values), values)
        if op == "pow":
            return self._power(*values)
        return _exact(op, values) or self._applied(op, self.numeric(*values), values)

    def bitwise(self, op: str, *values: Value) -> Value:
        type = self.numeric(*values)
        if op == "shl" and values[0].dtype is BOOL and (values[1].literal or 0) >= 31:
            # The int32 that a bool stands for beside a small literal would lose the bit.
            type = self.join(*(value.type for value in values))
        if type.dtype.is_float:
            names = " and ".join(dict.fromkeys(self.strong(v.type).dtype for v in values))
            raise error(
                "type-mismatch",
                f"bit operators need integers of a common type, not {names}",
                None,
                "cast first, as in `int64(x)`; a power is `**`, and conditions join with `and`",
            )
        return _exact(op, values) or self._applied(op, type, values)

    def extremum(self, op: str, *values: Value) -> Value:
        common = self.common(*values)
        if common.dtype is BOOL:
            return self.cast(self.arithmetic(op, *values), BOOL, weak=common.weak)
        return self._applied(op, common, values)

    def math(self, name: str, value: Value) -> Value:
        return self._applied(name, self.floating(value), (value,))

    def rounding(self, name: str, value: Value) -> Value:
        return self.math(name, value) if value.dtype.is_float else value

    def isnan(self, value: Value) -> Value:
        floating = convert(value, self.floating(value).dtype)
        return Value(call(BOOL, "isnan", floating), Type(BOOL, value.type.weak))

    def cast(self, value: Value, to: DType, weak: bool = False) -> Value:
        return Value(cast(value, to), Type(to, weak))

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        type = self.common(chosen, other)
        arms = (convert(arm, type.dtype.wide) for arm in (chosen, other))
        return Value(call(type.dtype.wide, "select", truth(condition), *arms), type)

    def compare(self, op: str, left: Value, right: Value) -> Value:
        result = Type(BOOL, left.type.weak and right.type.weak)
        if left.dtype is BOOL and right.dtype is BOOL and op in ("eq", "ne"):
            differ = logical("xor", left, right)
            return differ if op == "ne" else logical("not", differ)
        if isinstance(left.literal, int) and isinstance(right.literal, int):
            return literal(getattr(operator, op)(left.literal, right.literal))
        left, right = _comparable(left, right), _comparable(right, left)
        dtype = self.numeric(left, right).dtype
        if not left.dtype.is_float and not right.dtype.is_float:
            fitting = [t for t in (dtype, INT64, UINT64) if _holds(t, left) and _holds(t, right)]
            if not fitting:
                return Value(_compare_across_signs(op, left, right), result)
            dtype = fitting[0]
        return Value(call(BOOL, op, convert(left, dtype), convert(right, dtype)), result)

    def _power(self, base: Value, exponent: Value) -> Value:
        power = exponent.literal
        is_negated = isinstance(exponent.expr, Call) and exponent.expr.op == "neg"
        if base.type.weak and exponent.type.weak and (is_negated or (power or 0) < 0):
            return self._applied("pow", self.floating(base), (base, exponent))
        if exact := _exact("pow", (base, exponent)):
            return exact
        type = self.numeric(base, exponent)
        if power not in (0.5, 2, 3, 4):
            return self._applied("pow", type, (base, exponent))
        x = convert(base, type.dtype)
        if power == 0.5:
            return Value(call(type.dtype, "sqrt", x), type)
        square = call(type.dtype, "mul", x, x)
        factor = x if power == 3 else square
        return Value(square if power == 2 else call(type.dtype, "mul", square, factor), type)

    def _applied(self, op: str, type: Type, values: tuple[Value, ...]) -> Value:
        wide = type.dtype.wide
        if op in _NOT_MODULAR and wide.is_integer and wide is not INT64:
            for value in values:
                if value.type == Type(INT64, weak=True) and value.literal is None:
                    self.must_fit(value.expr, wide)
        return Value(call(wide, op, *(convert(value, wide) for value in values)), type)


# For the other operations, wrapping an operand is the same as wrapping the result.
_NOT_MODULAR = ("min", "max", "floordiv", "mod", "shr")
_LITERAL_BITS = 256
_EXACT: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "pow": operator.pow,
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "shl": lambda a, b: a << b if b >= 0 else 0,
    "shr": lambda a, b: a >> (b if b >= 0 else _LITERAL_BITS),
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "invert": operator.invert,
}


def _exact(op: str, values: tuple[Value, ...]) -> Value | None:
    """Integer literals combine without wrapping, so that `2**64 - 1` is that number."""
    numbers = [value.literal for value in values if isinstance(value.literal, int)]
    if op not in _EXACT or len(numbers) < len(values):
        return None
    if op in ("pow", "shl") and numbers[1] > _LITERAL_BITS:
        raise _too_large()
    return literal(int(_EXACT[op](*map(int, numbers))))


def _comparable(value: Value, other: Value) -> Value:
    """`value` in a form that keeps its order to `other`, where that is an integer."""
    if other.dtype.is_float:
        return value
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


@cache
def _promote(a: DType, b: DType) -> DType:
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float:
        return a if a is b else max(a.wide, b.wide, key=lambda dtype: dtype.itemsize)
    return DType(np.promote_types(a.numpy, b.numpy).name)


def _includes(outer: DType, inner: DType) -> bool:
    return outer.is_float == inner.is_float and _promote(outer, inner) is outer


def _holds(dtype: DType, value: Value) -> bool:
    """Whether `dtype` is an integer type that holds whatever the integer `value` may be."""
    if not dtype.is_integer:
        return False
    return _includes(dtype, value.dtype) if value.literal is None else _fits(value.literal, dtype)


@cache
def _limits(dtype: DType) -> tuple[int | float, int | float]:
    return dtype.lowest, dtype.highest


def _fits(number: int | float, dtype: DType) -> bool:
    lowest, highest = _limits(dtype)
    return lowest <= number <= highest


def _chooses_constants(expr: Expr) -> bool:
    if not (isinstance(expr, Call) and expr.op == "select"):
        return False
    return all(isinstance(arm, Const) for arm in expr.args[1:])


def _choices(expr: Expr) -> list[int | float]:
    """The constants that `expr` chooses between, or none if it can be anything else."""
    arms = [expr]
    for arm in arms:
        if isinstance(arm, Call) and arm.op == "select":
            arms += [inner for inner in arm.args[1:] if inner not in arms]
        elif not isinstance(arm, Const):
            return []
    return [arm.value for arm in arms if isinstance(arm, Const)]


def _overflow(number: int | float, dtype: DType) -> SpecError:
    message = f"the literal {shown(number)} does not fit {dtype}"
    help = f"cast the other operand to a wider type, or wrap the literal with `{dtype}(...)`"
    return error("literal-overflow", message, None, help)


def _too_large() -> SpecError:
    message = "this integer is far too large for any dtype"
    return error("literal-overflow", message, None, "write it as a float, such as `1e80`")
