"""Typed values, and the casts between their types."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npugen.ir import numerics, operations
from npugen.ir.bounds import Bounds, of_dtype
from npugen.ir.expr import FALSE, TRUE, Call, Cast, Const, Expr
from npugen.ir.promotion import Type, includes
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import SpecError, error, shown

BOOL, INT32, INT64, UINT64 = DType.BOOL, DType.INT32, DType.INT64, DType.UINT64
FLOAT32, FLOAT64 = DType.FLOAT32, DType.FLOAT64
LITERAL_BITS = 256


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
    match expr:
        case Const(DType.INT64, int(number)):
            return Value(expr, Type(INT64, True, Bounds(number, number)))
    return Value(expr, Type(expr.dtype, weak=True))


def literal(number: int | float) -> Value:
    """An integer may lie outside int64 here. `convert` checks it against the type that it meets."""
    if isinstance(number, bool):
        return weak(TRUE if number else FALSE)
    if isinstance(number, int) and number.bit_length() > LITERAL_BITS:
        raise too_large()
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
    if value.dtype is to or (expr.dtype is to.wide and includes(to, value.dtype)):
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
    if value.type.is_weak_integer and to.is_integer:
        for number in choices(value.expr):
            if not fits(number, to):
                raise _overflow(number, to)
    return cast(value, to)


def fitted(value: Value) -> Expr:
    """The expression of a value that meets no other type."""
    if isinstance(value.literal, int) and not fits(value.literal, INT64):
        raise _overflow(value.literal, INT64)
    return value.expr


def constant(number: int | float, dtype: DType) -> Const:
    if isinstance(number, int) and not fits(number, INT64):
        number = float(number) if dtype.is_float else (number + 2**63) % 2**64 - 2**63
    return Const(dtype.wide, numerics.cast_wide(np.array(number), dtype).item())


def truth(value: Value) -> Expr:
    return cast(value, BOOL)


def logical(op: str, *values: Value) -> Value:
    expr = call(BOOL, op, *map(truth, values))
    return Value(expr, Type(BOOL, all(value.type.weak for value in values)))


def fits(number: int | float, dtype: DType) -> bool:
    lowest, highest = of_dtype(dtype)
    return lowest <= number <= highest


def _is_select(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op == "select"


def _chooses_constants(expr: Expr) -> bool:
    return _is_select(expr) and all(isinstance(arm, Const) for arm in expr.operands[1:])


def arms(expr: Expr) -> list[Expr]:
    """The values that nested selects choose between, or else `expr` itself."""
    found = [expr]
    for arm in found:
        found += [inner for inner in arm.operands[1:] if _is_select(arm) and inner not in found]
    return [arm for arm in found if not _is_select(arm)]


def choices(expr: Expr) -> list[int | float]:
    """The constants that `expr` chooses between, or none if it can be anything else."""
    found = arms(expr)
    numbers = [arm.value for arm in found if isinstance(arm, Const)]
    return numbers if len(numbers) == len(found) else []


def _overflow(number: int | float, dtype: DType) -> SpecError:
    message = f"the literal {shown(number)} does not fit {dtype}"
    help = f"cast the other operand to a wider type, or wrap the literal with `{dtype}(...)`"
    return error("literal-overflow", message, None, help)


def too_large() -> SpecError:
    message = "this integer is far too large for any dtype"
    return error("literal-overflow", message, None, "write it as a float, such as `1e80`")
