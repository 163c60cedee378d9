"""The least and greatest value that an integer expression takes over some loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from npugen.ir.arith.algebra import ZERO, add, call, is_fixed, is_nonnegative, is_tame, mul, sub
from npugen.ir.arith.polynomial import Polynomial, polynomial
from npugen.ir.expr import Axis, Call, Expr, Var

_MOST_CASES = 3


def bound(expr: Expr, axes: Sequence[Axis], *, upper: bool) -> Expr | None:
    """A bound that is free of `axes`, which are listed from the outside in; None if unknown."""
    result: Expr | None = expr
    for axis in reversed(axes):
        if result is not None:
            result = _over(result, axis, upper)
    return result


def greatest(extent: Expr, axes: Sequence[Axis], is_known: Callable[[Var], bool]) -> Expr | None:
    """An upper bound in known variables. Unlike `bound`, it sees that `min(i + 8, N) - i <= 8`."""
    limits = [extent]
    for _ in range(_MOST_CASES):
        limits = [case for limit in limits for case in _cases(limit)]
    ends = (bound(limit, axes, upper=True) for limit in limits)
    known = [end for end in ends if end is not None and all(map(is_known, end.free))]
    return reduce(lambda a, b: call("min", a, b), dict.fromkeys(known)) if known else None


def _cases(expr: Expr) -> list[Expr]:
    """Expressions that are each at least `expr`, with one `min` or `max` fewer."""
    terms = polynomial(expr)
    for monomial, factor in terms.terms if is_tame(expr) else ():
        match monomial:
            case (Call(op=op, args=args) as atom,) if op == ("min" if factor > 0 else "max"):
                rest = (terms - Polynomial.atom(atom) * factor).expr()
                return [add(rest, mul(arg, factor)) for arg in args]
    return [expr]


def _over(expr: Expr, axis: Axis, upper: bool) -> Expr | None:
    if axis.var not in expr.free:
        return expr
    rest = polynomial(expr)
    if not is_tame(expr):
        return _atom(expr, axis, upper) if rest.atoms == (expr,) else None
    total: Expr = ZERO
    for atom in rest.atoms:
        if axis.var not in atom.free:
            continue
        factor, rest = rest.split(atom)
        if any(axis.var in other.free for other in factor.atoms):
            return None
        rises, falls = is_nonnegative(factor), is_nonnegative(factor * -1)
        sides = [upper] if rises else [not upper] if falls else [True, False]
        ends = [_atom(atom, axis, side) for side in sides]
        term = _extreme([end and mul(factor.expr(), end) for end in ends], upper)
        if term is None:
            return None
        total = add(total, term)
    return add(rest.expr(), total)


def _extreme(values: Sequence[Expr | None], upper: bool) -> Expr | None:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    return known[0] if len(known) == 1 else call("max" if upper else "min", *known)


def _atom(atom: Expr, axis: Axis, upper: bool) -> Expr | None:
    if atom is axis.var:
        return sub(axis.stop, 1) if upper else axis.start
    match atom:
        case Call(op="min" | "max" as op, args=args):
            ends = [_over(arg, axis, upper) for arg in args]
            known = [end for end in ends if end is not None]
            if len(known) == 2:
                return call(op, *known)
            return known[0] if known and upper == (op == "min") else None
        case Call(op="select", args=(condition, a, b)):
            first, second = _over(a, axis, upper), _over(b, axis, upper)
            if first and second and is_fixed(condition):
                return call("select", condition, first, second)
            return _extreme([first, second], upper)
        case Call(op="abs", args=(a,)) if is_tame(a):
            ends = [_over(a, axis, True), _over(call("neg", a), axis, True)]
            return _extreme(ends, True) if upper else ZERO
        case Call(op="floordiv" | "mod" as op, args=(a, b)) if axis.var not in b.free:
            positive = is_tame(b) and is_nonnegative(polynomial(b))
            if op == "mod":
                return call("max", sub(b, 1), 0) if upper else call("min", add(b, 1), 0)
            ends = [_over(a, axis, side) for side in ([upper] if positive else [True, False])]
            return _extreme([end and call(op, end, b) for end in ends], upper)
    return None
