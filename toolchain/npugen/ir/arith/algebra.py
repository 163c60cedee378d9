"""Building integer and boolean expressions in their simplest form.

Floats are never rewritten here, so simplifying cannot change a result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import TypeVar

from npugen.ir.arith.polynomial import Polynomial, polynomial, wrap
from npugen.ir.bounds import Bounds, of_dtype, union
from npugen.ir.expr import (
    FALSE,
    TRUE,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Kind,
    Read,
    Var,
    integer,
    substitute,
)
from npugen.ir.memo import memoized
from npugen.ir.operations import OPERATIONS, Typing, interval
from npugen.runtime.dtypes import DType

ZERO, ONE = integer(0), integer(1)

# Sizes and indices count as this large where the question is whether arithmetic could overflow.
SMALL = 1 << 20
_OF_INDICES = ("add", "sub", "mul", "neg", "abs", "min", "max", "floordiv", "mod")

COMPARISONS = {
    op: row.exact for op, row in OPERATIONS.items() if row.typing is Typing.COMPARISON and row.exact
}
_ORDERS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}


@memoized
def call(op: str, *operands: Expr | int) -> Expr:
    args = tuple(integer(a) if isinstance(a, int) else a for a in operands)
    result = OPERATIONS[op].result if op in OPERATIONS else None
    return _simplify_node(Call(result or args[-1].dtype, op, args))


def add(a: Expr | int, b: Expr | int) -> Expr:
    return call("add", a, b)


def sub(a: Expr | int, b: Expr | int) -> Expr:
    return call("sub", a, b)


def mul(a: Expr | int, b: Expr | int) -> Expr:
    return call("mul", a, b)


def _chained(op: str, first: Expr, others: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: call(op, a, b), others, first)


def product(factors: Iterable[Expr]) -> Expr:
    return _chained("mul", ONE, factors)


def ceildiv(a: Expr, b: Expr | int) -> Expr:
    return call("floordiv", sub(add(a, b), 1), b)


def select(condition: Expr, a: Expr | int, b: Expr | int) -> Expr:
    return call("select", condition, a, b)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _chained("and", TRUE, conditions)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _chained("or", FALSE, conditions)


def cast(to: DType, value: Expr) -> Expr:
    return _simplify_node(Cast(to.wide, to, value))


def number(dtype: DType, value: int | float) -> Const:
    return Const(dtype, {DType.BOOL: bool}.get(dtype, float if dtype.is_float else int)(value))


def constant(expr: Expr) -> int | None:
    return int(expr.value) if isinstance(expr, Const) else None


def is_call_wide(var: Var) -> bool:
    return var.kind in (Kind.SIZE, Kind.SMALL, Kind.ATTR)


@memoized
def has_data(expr: Expr) -> bool:
    return isinstance(expr, Read | Component) or any(map(has_data, expr.operands))


def is_fixed(*exprs: Expr) -> bool:
    """Whether the sizes and attributes alone decide them, so that they are known on entry."""
    return not any(map(has_data, exprs)) and all(is_call_wide(v) for x in exprs for v in x.free)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    pending = [condition]
    while pending:
        match pending.pop():
            case Call(op="and", args=args):
                pending += reversed(args)
            case part if part is not TRUE:
                yield part


def slack(condition: Expr) -> Polynomial | None:
    """For an order comparison that cannot overflow, what is at least 0 exactly when it holds."""
    match condition:
        case Call(op=op, args=(a, b)) if op in _ORDERS and is_tame(a) and is_tame(b):
            sign, offset = _ORDERS[op]
            return (polynomial(a) - polynomial(b)) * sign + offset
    return None


def is_tame(expr: Expr) -> bool:
    """Whether this is an int64 so far from its limits that the algebra of integers holds."""
    return expr.dtype is DType.INT64 and _bounds(expr).magnitude < 1 << 62


@memoized
def _bounds(expr: Expr) -> Bounds:
    found = None
    match expr:
        case Const(value=value):
            found = Bounds(int(value), int(value))
        case Var(kind=Kind.INDEX | Kind.SIZE | Kind.SMALL) | Call(op="widest"):
            found = Bounds(-SMALL, SMALL)
        case Cast(value=value) if not value.dtype.is_float and value.dtype.itemsize < 8:
            found = Bounds(-(1 << 32), 1 << 32)
        case Call(op="select", args=(_, a, b)):
            found = union(_bounds(a), _bounds(b))
        case Call(op=op, args=args) if op in _OF_INDICES:
            found = interval(op, *map(_bounds, args))
    return found if found and found.fit(DType.INT64) else of_dtype(DType.INT64)


def is_nonnegative(value: Polynomial) -> bool:
    """Whether its form alone shows that `value` is at least 0."""
    return all(f > 0 and all(map(_is_nonnegative_atom, m)) for m, f in value.terms)


def _is_nonnegative_atom(atom: Expr) -> bool:
    match atom:
        case Call(op="floordiv" | "min" | "max" as op, args=args):
            signs = (is_tame(arg) and is_nonnegative(polynomial(arg)) for arg in args)
            return any(signs) if op == "max" else all(signs)
    return isinstance(atom, Var) and atom.kind is Kind.SIZE


@memoized
def simplify(expr: Expr) -> Expr:
    operands = tuple(map(simplify, expr.operands))
    return _simplify_node(expr if operands == expr.operands else expr.with_operands(operands))


_Key = TypeVar("_Key", bound=Expr)


def replace_in(expr: Expr, values: Mapping[_Key, Expr]) -> Expr:
    if all(isinstance(key, Var) for key in values) and expr.free.isdisjoint(values):
        return simplify(expr)
    return simplify(substitute(expr, values))


@memoized
def _simplify_node(expr: Expr) -> Expr:
    match expr:
        case Cast():
            return _simplify_cast(expr)
        case Call(op="select", args=(condition, a, b)):
            return a if condition is TRUE or a is b else b if condition is FALSE else expr
        case Call(op="and" | "or" | "not"):
            return _simplify_logic(expr)
        case Call(op=op, args=(a, _)) if op in COMPARISONS and a.dtype is DType.INT64:
            return _simplify_comparison(expr)
        case Call(dtype=DType.INT64):
            return _simplify_integer(expr)
    return expr


def _simplify_cast(expr: Cast) -> Expr:
    to, value = expr.to, expr.value
    if to is value.dtype or (isinstance(value, Cast) and value.to is to):
        return value
    if isinstance(value, Const) and value.dtype.is_integer:
        if to.is_integer and to.lowest <= value.value <= to.highest:
            return Const(to.wide, value.value)
        return expr
    # int32 -> int64 loses nothing, so a second cast can start from the int32.
    if isinstance(value, Cast) and (value.value.dtype, value.to) == (DType.INT32, DType.INT64):
        return cast(to, value.value)
    return expr


def _simplify_logic(expr: Call) -> Expr:
    if expr.op == "not":
        (a,) = expr.args
        if isinstance(a, Const):
            return FALSE if a.value else TRUE
        if isinstance(a, Call) and a.op == "not":
            return a.args[0]
        margin = slack(a)
        return expr if margin is None else at_least_zero(margin * -1 - 1)
    neutral, decisive = (TRUE, FALSE) if expr.op == "and" else (FALSE, TRUE)
    kept = tuple(dict.fromkeys(arg for arg in expr.args if arg is not neutral))
    if decisive in kept:
        return decisive
    return reduce(lambda a, b: Call(DType.BOOL, expr.op, (a, b)), kept) if kept else neutral


def at_least_zero(value: Polynomial) -> Expr:
    """The one spelling of `value >= 0`, so that equal conditions are one node."""
    if is_nonnegative(value):
        return TRUE
    if is_nonnegative(value * -1 - 1):
        return FALSE
    op, value = ("lt", value + 1) if value.constant < 0 else ("le", value)
    above = Polynomial(tuple(term for term in value.terms if term[1] > 0))
    return Call(DType.BOOL, op, ((above - value).expr(), above.expr()))


def _simplify_comparison(expr: Call) -> Expr:
    a, b = expr.args
    if isinstance(a, Const) and isinstance(b, Const):
        return TRUE if COMPARISONS[expr.op](a.value, b.value) else FALSE
    narrow = tuple(_as_int32(arg) for arg in expr.args)
    if narrow[0] is not None and narrow[1] is not None:
        return Call(DType.BOOL, expr.op, (narrow[0], narrow[1]))
    margin = slack(expr) if _is_index_like(a) and _is_index_like(b) else None
    return expr if margin is None else at_least_zero(margin)


def _as_int32(expr: Expr) -> Expr | None:
    narrowed = cast(DType.INT32, expr)
    exact = isinstance(narrowed, Const) or (isinstance(expr, Cast) and narrowed is expr.value)
    return narrowed if exact else None


def _is_index_like(expr: Expr) -> bool:
    """Sums of products of data are left as the user wrote them, which is usually cheapest."""
    terms = polynomial(expr)
    is_product = any(sum(isinstance(atom, Cast) for atom in m) > 1 for m, _ in terms.terms)
    return not is_product and all(isinstance(atom, Var) or is_tame(atom) for atom in terms.atoms)


def _simplify_integer(expr: Call) -> Expr:
    match expr.op, expr.args:
        case "add" | "sub" | "mul" | "neg", _ if _is_index_like(expr):
            return polynomial(expr).expr()
        case ("add" | "sub", (a, Const(value=0))) | ("add", (Const(value=0), a)):
            return a
        case ("mul", (a, Const(value=1))) | ("mul", (Const(value=1), a)):
            return a
        case "floordiv" | "mod", (a, Const(value=divisor)) if divisor > 0:
            return _divide(expr.op, a, int(divisor))
        case "min" | "max", (a, b) if is_tame(a) and is_tame(b):
            gap = polynomial(a) - polynomial(b)
            if is_nonnegative(gap) or is_nonnegative(gap * -1):
                return a if is_nonnegative(gap) == (expr.op == "max") else b
    return expr


def _divide(op: str, dividend: Expr, divisor: int) -> Expr:
    if isinstance(dividend, Const):
        return integer(wrap(getattr(operator, op)(int(dividend.value), divisor)))
    if not is_tame(dividend):
        return Call(DType.INT64, op, (dividend, integer(divisor)))
    value = polynomial(dividend)
    whole = Polynomial.collect(
        (monomial, factor // divisor)
        for monomial, factor in value.terms
        if factor % divisor == 0 or not monomial
    )
    rest = value - whole * divisor
    if rest.is_constant:
        return (whole if op == "floordiv" else rest).expr()
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms if monomial))
    if op == "floordiv" and common > 1:
        rest, divisor = (
            Polynomial.collect((m, f // common) for m, f in rest.terms),
            divisor // common,
        )
    part = Call(DType.INT64, op, (rest.expr(), integer(divisor)))
    return (whole + Polynomial.atom(part)).expr() if op == "floordiv" else part
