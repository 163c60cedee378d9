"""Expressions as text in the syntax of formulas."""

from __future__ import annotations

from npugen.ir.expr import (
    TRUE,
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Ranked,
    Read,
    Reduction,
    Var,
)
from npugen.ir.operations import OPERATIONS

# Python's precedences, loosest first.
_CHOICE, _OR, _AND, _NOT, _COMPARE, _BITOR, _XOR, _BITAND, _SHIFT, _SUM, _PRODUCT = range(11)
_SIGN, _POWER, _ATOM = range(11, 14)

_INFIX = {
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARE),
    "|": _BITOR,
    "^": _XOR,
    "&": _BITAND,
    **dict.fromkeys(("<<", ">>"), _SHIFT),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    "**": _POWER,
}


def format_expr(expr: Expr) -> str:
    """With the fewest parentheses that keep its structure. Shared nodes are written out."""
    return _format(expr)[0]


def _operand(expr: Expr, precedence: int) -> str:
    text, own = _format(expr)
    return text if own >= precedence else f"({text})"


def _listed(exprs: tuple[Expr, ...]) -> str:
    return ", ".join(map(format_expr, exprs))


def _format(expr: Expr) -> tuple[str, int]:
    match expr:
        case Const(dtype, value):
            # NumPy gives the shortest digits that read back as the same value of the dtype.
            text = str(dtype.numpy.type(value) if dtype.is_float else value)
            return text, _SIGN if text.startswith("-") else _ATOM
        case Var(_, name):
            return name, _ATOM
        case Read(_, tensor, subscripts):
            return f"{tensor}[{_listed(subscripts)}]" if subscripts else tensor, _ATOM
        case Cast(_, to, value):
            return f"{to}({format_expr(value)})", _ATOM
        case Call(_, op, args):
            return _format_call(op, args)
        case Component(_, reduction, position):
            suffix = f"[{position}]" if len(reduction.values) > 1 else ""
            return _format_reduction(reduction) + suffix, _ATOM
        case Ranked(_, order, rank):
            suffix = f"[{order.position}]" if len(order.reduction.values) > 1 else ""
            return f"{_format_reduction(order.reduction)}[{format_expr(rank)}]{suffix}", _ATOM
    return str(expr), _ATOM


def _format_call(op: str, args: tuple[Expr, ...]) -> tuple[str, int]:
    symbol = OPERATIONS[op].symbol if op in OPERATIONS else None
    if symbol and len(args) == 2:
        level = _INFIX[symbol]
        left = level + (level in (_COMPARE, _POWER))
        right = _SIGN if level == _POWER else level + (level not in (_OR, _AND))
        return f"{_operand(args[0], left)} {symbol} {_operand(args[1], right)}", level
    if symbol and len(args) == 1:
        prefix, level = ("not ", _NOT) if symbol == "not" else (symbol, _SIGN)
        return prefix + _operand(args[0], level), level
    if op == "select":
        condition, chosen = _operand(args[0], _OR), _operand(args[1], _OR)
        return f"{chosen} if {condition} else {format_expr(args[2])}", _CHOICE
    return f"{op}({_listed(args)})", _ATOM


def _format_reduction(reduction: Reduction) -> str:
    values = _listed(reduction.values)
    words = [f"({values})" if len(reduction.values) > 1 else values]
    words += map(_format_axis, reduction.axes)
    if reduction.when is not TRUE:
        words.append(f"if {_operand(reduction.when, _OR)}")
    return f"{reduction.reducer.name}({' '.join(words)})"


def _format_axis(axis: Axis) -> str:
    from_zero = isinstance(axis.start, Const) and axis.start.value == 0
    ends = (axis.stop,) if from_zero else (axis.start, axis.stop)
    return f"for {axis.var.name} in range({_listed(ends)})"
