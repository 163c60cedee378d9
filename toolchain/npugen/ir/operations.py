"""The table of operations: one row for each `Call.op`, with its type rule, reference and cost.

A new math function takes a row here, and its C in `templates/include/npugen/simd/`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from npugen.ir import bounds, numerics
from npugen.ir.bounds import Bounds, at_corners
from npugen.ir.numerics import Array, cast_wide
from npugen.runtime.dtypes import DType

# The cost of one plain instruction, such as an addition.
SIMPLE_CYCLES = 0.35


class Typing(Enum):
    """The rule of `ir/rules.py` that chooses the type in which an operation is done."""

    ARITHMETIC = auto()  # the operands' common type, with narrow integers widened so as not to wrap
    BITWISE = auto()  # the same, for integers and bools only
    EXTREMUM = auto()  # the common type, which may stay narrow
    FLOATING = auto()  # a float type, which integers are converted to
    ROUNDING = auto()  # the operand's type; an integer is left as it is
    COMPARISON = auto()  # a type that holds both operands exactly
    LOGICAL = auto()  # bool, with numbers compared to 0
    SELECT = auto()  # the common type of the two branches


@dataclass(frozen=True)
class Operation:
    """`reference` computes it on arrays of one wide type. Without `typing`, no formula has it."""

    typing: Typing | None
    arity: int
    reference: Callable[..., Any]
    _: KW_ONLY
    # How a formula writes it: as this operator, or as a call of the row's name.
    symbol: str | None = None
    is_function: bool = False
    # The result's type, where that is not the last operand's.
    result: DType | None = None
    # Rough cycles for one vector of floats, and of integers. Only the proportions matter.
    cycles: float = SIMPLE_CYCLES
    integer_cycles: float = SIMPLE_CYCLES
    # Whether it evaluates a polynomial, which is a long chain of dependent instructions.
    is_series: bool = False
    # Whether a kernel may round a float result in another way than the reference does.
    is_inexact: bool = False
    # Whether wrapping an integer operand is the same as wrapping the result.
    is_modular: bool = True
    # The result in Python's integers, which never wrap, and its bounds from those of the operands.
    exact: Callable[..., int] | None = None
    interval: Callable[..., Bounds | None] | None = None


_arithmetic = partial(Operation, Typing.ARITHMETIC)
_bitwise = partial(Operation, Typing.BITWISE)
_logical = partial(Operation, Typing.LOGICAL)
_floating = partial(Operation, Typing.FLOATING, is_function=True)
_rounding = partial(Operation, Typing.ROUNDING, 1, is_function=True)
_internal = partial(Operation, None)


def _ring(arity: int, reference: np.ufunc, symbol: str, exact: Callable[..., int]) -> Operation:
    row = _arithmetic(arity, reference, symbol=symbol, exact=exact, interval=at_corners(exact))
    return replace(row, is_inexact=arity == 2)


def _extremum(reference: np.ufunc, choose: Callable[..., int]) -> Operation:
    row = Operation(Typing.EXTREMUM, 2, reference, interval=at_corners(choose))
    return replace(row, is_function=True, is_modular=False)


def _comparison(reference: np.ufunc, symbol: str, exact: Callable[..., bool]) -> Operation:
    return Operation(Typing.COMPARISON, 2, reference, symbol=symbol, result=DType.BOOL, exact=exact)


def _math(function: Callable[[Array], Any], cycles: float, is_series: bool = True) -> Operation:
    reference = numerics.in_float64(function)
    return _floating(1, reference, cycles=cycles, is_series=is_series, is_inexact=True)


# The functions from one float to one float.
MATH_FUNCTIONS = {
    "sqrt": _math(np.sqrt, cycles=5, is_series=False),
    "rsqrt": _math(lambda x: 1 / np.sqrt(x), cycles=8, is_series=False),
    "exp": _math(np.exp, cycles=5),
    "exp2": _math(np.exp2, cycles=5),
    "expm1": _math(np.expm1, cycles=6),
    "log": _math(np.log, cycles=6),
    "log2": _math(np.log2, cycles=6),
    "log1p": _math(np.log1p, cycles=8),
    "tanh": _math(np.tanh, cycles=8),
    "sigmoid": _math(numerics.sigmoid, cycles=8),
    "erf": _math(np.vectorize(math.erf, otypes=[np.float64]), cycles=8),
    "erfc": _math(np.vectorize(math.erfc, otypes=[np.float64]), cycles=25),
    "sin": _math(np.sin, cycles=10),
    "cos": _math(np.cos, cycles=10),
    "log10": _math(np.log10, cycles=6),
    "tan": _math(np.tan, cycles=40),
    "asin": _math(np.arcsin, cycles=30),
    "acos": _math(np.arccos, cycles=30),
    "atan": _math(np.arctan, cycles=25),
    "sinh": _math(np.sinh, cycles=25),
    "cosh": _math(np.cosh, cycles=25),
    "asinh": _math(np.arcsinh, cycles=40),
    "acosh": _math(np.arccosh, cycles=40),
    "atanh": _math(np.arctanh, cycles=30),
    "lgamma": _math(np.vectorize(numerics.lgamma, otypes=[np.float64]), cycles=60),
}
ROUNDINGS = {"floor": _rounding(np.floor), "ceil": _rounding(np.ceil), "round": _rounding(np.rint)}

OPERATIONS: dict[str, Operation] = {
    "add": _ring(2, np.add, "+", operator.add),
    "sub": _ring(2, np.subtract, "-", operator.sub),
    "mul": _ring(2, np.multiply, "*", operator.mul),
    "neg": _ring(1, np.negative, "-", operator.neg),
    "div": _arithmetic(2, np.divide, symbol="/", cycles=3, is_inexact=True),
    "floordiv": _arithmetic(
        2,
        np.floor_divide,
        symbol="//",
        cycles=30,
        integer_cycles=15,
        is_modular=False,
        exact=lambda a, b: b and a // b,
        interval=bounds.quotient,
    ),
    "mod": _arithmetic(
        2,
        np.remainder,
        symbol="%",
        cycles=30,
        integer_cycles=15,
        is_modular=False,
        exact=lambda a, b: b and a % b,
        interval=bounds.remainder,
    ),
    "abs": _arithmetic(1, np.abs, is_function=True, interval=lambda a: Bounds(0, a.magnitude)),
    "pow": _arithmetic(
        2,
        numerics.power,
        symbol="**",
        is_function=True,
        cycles=30,
        integer_cycles=30,
        is_series=True,
        is_inexact=True,
        exact=operator.pow,
        interval=bounds.power,
    ),
    "min": _extremum(np.minimum, min),
    "max": _extremum(np.maximum, max),
    "fma": _floating(3, numerics.fma, is_inexact=True),
    "atan2": _floating(2, numerics.atan2, cycles=25, is_series=True, is_inexact=True),
    "copysign": _floating(2, np.copysign),
    "isnan": _floating(1, np.isnan, result=DType.BOOL),
    **ROUNDINGS,
    **MATH_FUNCTIONS,
    "bitand": _bitwise(
        2, np.bitwise_and, symbol="&", exact=operator.and_, interval=bounds.common_bits
    ),
    "bitor": _bitwise(2, np.bitwise_or, symbol="|", exact=operator.or_, interval=bounds.any_bits),
    "bitxor": _bitwise(2, np.bitwise_xor, symbol="^", exact=operator.xor, interval=bounds.any_bits),
    "invert": _bitwise(
        1, np.invert, symbol="~", exact=operator.invert, interval=at_corners(operator.invert)
    ),
    # A shift by a negative count moves every bit out.
    "shl": _bitwise(
        2,
        np.left_shift,
        symbol="<<",
        exact=lambda a, b: a << b if b >= 0 else 0,
        interval=bounds.left_shift,
    ),
    "shr": _bitwise(
        2,
        np.right_shift,
        symbol=">>",
        is_modular=False,
        exact=lambda a, b: a >> (b if b >= 0 else a.bit_length()),
        interval=bounds.right_shift,
    ),
    "eq": _comparison(np.equal, "==", operator.eq),
    "ne": _comparison(np.not_equal, "!=", operator.ne),
    "lt": _comparison(np.less, "<", operator.lt),
    "le": _comparison(np.less_equal, "<=", operator.le),
    "gt": _comparison(np.greater, ">", operator.gt),
    "ge": _comparison(np.greater_equal, ">=", operator.ge),
    "and": _logical(2, np.logical_and, symbol="and"),
    "or": _logical(2, np.logical_or, symbol="or"),
    "xor": _logical(2, np.logical_xor, symbol="^"),
    "not": _logical(1, np.logical_not, symbol="not"),
    "select": Operation(Typing.SELECT, 3, np.where),
}

# The functions `popcount` and `random` are written with these, on unsigned integers.
OPERATIONS |= {
    "count_bits": _internal(1, numerics.count_bits, integer_cycles=4),
    "threefry": _internal(4, numerics.threefry, integer_cycles=35, is_series=True),
}

# Lowering introduces these, each as a cheaper form of something that a formula can say.
OPERATIONS |= {
    # a * b + c, which a kernel rounds once if that is one instruction.
    "muladd": _internal(3, lambda a, b, c: a * b + c, is_inexact=True),
    # exp(x) for an x that is at most 0, or NaN.
    "exp_nonpositive": replace(OPERATIONS["exp"], typing=None, is_function=False),
    # x / d, given 1 / d too.
    "div_by": _internal(3, lambda x, d, reciprocal: x / d, cycles=1, is_inexact=True),
    # `//` and `%` of an int32 up to 2**21 in magnitude, by one up to 2**16.
    "floordiv_small": _internal(2, np.floor_divide, integer_cycles=1.5, interval=bounds.quotient),
    "mod_small": _internal(2, np.remainder, integer_cycles=2, interval=bounds.remainder),
    # Floats as integers in the same order, with NaN as the largest, and back.
    "sort_key32": _internal(1, numerics.sort_key, result=DType.INT32, cycles=1, integer_cycles=1),
    "sort_key64": _internal(1, numerics.sort_key, result=DType.INT64, cycles=1, integer_cycles=1),
    "from_key32": _internal(1, numerics.from_key, result=DType.FLOAT32),
    "from_key64": _internal(1, numerics.from_key, result=DType.FLOAT64),
    # The first operand, or the second where that is 0. It is taken to be seldom needed.
    "unless_zero": _internal(2, lambda value, other: np.where(value == 0, other, value)),
    # Maxima and minima of floats that change the first operand's bits only for a new extreme,
    # so that `differs(highest(best, x), best)` says whether `x` beats `best`.
    "highest": _internal(2, numerics.running_extreme(np.greater)),
    "lowest": _internal(2, numerics.running_extreme(np.less)),
    "differs": _internal(2, numerics.bits_differ, result=DType.BOOL),
    # A float32 rounded to a narrow float, and held as a float32.
    "round_f16": _internal(1, partial(cast_wide, dtype=DType.FLOAT16)),
    "round_bf16": _internal(1, partial(cast_wide, dtype=DType.BFLOAT16)),
    # A float64 as a float32 whose last bit is set if any was lost, so that it can be rounded again.
    "odd": _internal(1, numerics.round_to_odd, result=DType.FLOAT32),
    # A float32 clamped to the limits of an 8- or 16-bit integer. The low 16 bits of NaN are 0.
    "truncate_within": _internal(3, numerics.truncate_within, result=DType.INT32),
    "round_within": _internal(
        3, lambda x, low, high: numerics.truncate_within(np.rint(x), low, high), result=DType.INT32
    ),
}


def apply(op: str, *operands: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(OPERATIONS[op].reference(*operands))


def interval(op: str, *operands: Bounds) -> Bounds | None:
    """The bounds of `op` in Python's integers, which never wrap. None if they are not known."""
    rule = OPERATIONS[op].interval if op in OPERATIONS else None
    return rule(*operands) if rule else None
