"""What operations cost, in rough cycles a vector. Only the proportions matter."""

from __future__ import annotations

from npugen.ir.expr import Call, Cast, Const, Expr, Read

_SIMPLE = 0.35
_SERIES_CYCLES = {
    "exp": 5.0,
    "decay": 5.0,
    "exp2": 5.0,
    "expm1": 6.0,
    "log": 6.0,
    "log2": 6.0,
    "log1p": 8.0,
    "tanh": 8.0,
    "sigmoid": 8.0,
    "erf": 8.0,
    "erfc": 25.0,
    "sin": 10.0,
    "cos": 10.0,
    "pow": 30.0,
}
_FLOAT_CYCLES = {
    **_SERIES_CYCLES,
    "div": 3.0,
    "div_by": 1.0,
    "sqrt": 5.0,
    "rsqrt": 8.0,
    "floordiv": 30.0,
    "mod": 30.0,
}
_INTEGER_CYCLES = {
    "floordiv": 15.0,
    "mod": 15.0,
    "pow": 30.0,
    "floordiv_small": 1.5,
    "mod_small": 2.0,
}


def cycles_of(node: Expr) -> float:
    """The node's own cost, without its operands."""
    match node:
        case Call(op="floordiv" | "mod", args=(_, Const(value=int(d)))) if d.bit_count() == 1:
            return _SIMPLE
        case Call(op=op):
            return (_FLOAT_CYCLES if node.dtype.is_float else _INTEGER_CYCLES).get(op, _SIMPLE)
        case Cast() | Read():
            return _SIMPLE
    return 0.0


def is_series(node: Expr) -> bool:
    """Whether it is a math function that takes a polynomial."""
    return isinstance(node, Call) and node.dtype.is_float and node.op in _SERIES_CYCLES


def is_slow(node: Expr) -> bool:
    return node.dtype.is_float and cycles_of(node) > 1
