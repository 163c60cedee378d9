"""What expressions cost, in rough cycles a vector. Only the proportions matter."""

from __future__ import annotations

from npugen.ir.expr import Call, Cast, Component, Const, Expr, Read
from npugen.ir.memo import memoized
from npugen.ir.operations import OPERATIONS, SIMPLE_CYCLES


def cycles_of(node: Expr) -> float:
    """The node's own cost, without its operands."""
    match node:
        case Call(op="floordiv" | "mod", args=(_, Const(value=int(d)))) if d.bit_count() == 1:
            return SIMPLE_CYCLES
        case Call(op=op) if row := OPERATIONS.get(op):
            return row.cycles if node.dtype.is_float else row.integer_cycles
        case Call() | Cast() | Read():
            return SIMPLE_CYCLES
    return 0.0


def is_series(node: Expr) -> bool:
    """Whether it is a long chain of dependent instructions, such as a polynomial."""
    row = OPERATIONS.get(node.op) if isinstance(node, Call) else None
    return row is not None and row.is_series and (node.dtype.is_float or row.typing is None)


def is_slow(node: Expr) -> bool:
    return node.dtype.is_float and cycles_of(node) > 1


@memoized
def is_indexing(node: Expr) -> bool:
    on_indices = not node.dtype.is_float and not isinstance(node, Read | Component)
    return on_indices and all(map(is_indexing, node.operands))
