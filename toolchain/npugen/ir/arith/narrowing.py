"""Computing the low 32 bits of an int64 in int32, whose vectors are twice as fast."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from npugen.ir.arith.algebra import cast
from npugen.ir.expr import Call, Cast, Const, Expr
from npugen.runtime.dtypes import DType

# The low bits of these results depend only on the low bits of the operands.
MODULAR = ("add", "sub", "mul", "neg", "bitand", "bitor", "bitxor", "invert", "select")
# These give the same low bits in int32 if their operands fit one.
_EXACT = ("min", "max", "floordiv", "mod", "abs", "shl", "shr", "pow")

Test = Callable[[Expr], bool]


def low_word(value: Expr, fits: Test, is_worthwhile: Test) -> Expr:
    """`value` wrapped to int32. `fits` tells the values that an int32 holds."""

    def can_narrow(node: Call) -> bool:
        match node:
            case Call(op="shl", args=(_, Const(value=count))) if count >= 0:
                return fits(node.args[1])
        return node.op in MODULAR or (node.op in _EXACT and all(map(fits, node.args)))

    @cache
    def narrowed(node: Expr) -> Expr:
        if node.dtype is not DType.INT64:
            return node
        if isinstance(node, Call) and is_worthwhile(node) and can_narrow(node):
            return Call(DType.INT32, node.op, tuple(map(narrowed, node.args)))
        return cast(DType.INT32, node)

    return narrowed(value)


def unwidened(value: Expr) -> Expr | None:
    """The int32 that a 64-bit integer was made from."""
    match value:
        case Cast(to=DType.INT64 | DType.UINT64, value=Expr(dtype=DType.INT32 | DType.BOOL) as x):
            return cast(DType.INT32, x)
    return None
