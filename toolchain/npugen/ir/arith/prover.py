"""Proving integer inequalities, by Fourier-Motzkin elimination. A failed proof says nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from npugen.ir.arith.algebra import call, conjuncts, is_fixed, is_nonnegative, is_tame, replace_in
from npugen.ir.arith.polynomial import Monomial, Polynomial, polynomial
from npugen.ir.expr import FALSE, TRUE, Axis, Call, Cast, Const, Expr, Kind, Var, walk
from npugen.ir.memo import memoized
from npugen.runtime.dtypes import DType

# Each fact is a polynomial that is at least 0.
Facts = tuple[Polynomial, ...]

_MOST_ROWS = 300
_MOST_SPLITS = 4
INT32_END = 1 << 31


def in_range(axis: Axis) -> tuple[Expr, Expr]:
    return call("le", axis.start, axis.var), call("lt", axis.var, axis.stop)


def proves(known: Iterable[Expr], goal: Expr) -> bool:
    given = dict.fromkeys(part for condition in known for part in conjuncts(condition))
    if FALSE in given:
        return True
    open_goals = [part for part in conjuncts(goal) if part not in given]
    if not open_goals:
        return True
    facts = tuple(chain.from_iterable(map(_given, given)))
    for part in open_goals:
        denial = tuple(_facts(part, FALSE))
        if not denial or not _impossible(_related(denial, facts), _MOST_SPLITS):
            return False
    return True


def proves_each_way(known: Sequence[Expr], goal: Expr) -> bool:
    """Also where it takes the same side of a flag in several places, which `proves` cannot see."""
    choices = (x for x in walk([goal]) if isinstance(x, Call) and x.op == "select")
    if (flag := next((x.args[0] for x in choices if is_fixed(x.args[0])), None)) is None:
        return proves(known, goal)
    cases = ([replace_in(x, {flag: truth}) for x in (goal, *known)] for truth in (TRUE, FALSE))
    return all(proves_each_way(facts, case) for case, *facts in cases)


@memoized
def _given(condition: Expr) -> Facts:
    return tuple(_facts(condition, TRUE))


def _exact(expr: Expr) -> Polynomial:
    # What may have wrapped is not the sum of its parts, so it stays whole.
    if is_tame(expr) or isinstance(expr, Const):
        return polynomial(expr)
    return Polynomial.atom(expr)


def _facts(condition: Expr, truth: Const) -> Iterator[Polynomial]:
    """What follows from `condition` having the value `truth`."""
    holds = truth is TRUE
    match condition:
        case Call(op="not", args=(a,)):
            yield from _facts(a, FALSE if holds else TRUE)
        case Call(op="and" | "or" as op, args=args) if holds == (op == "and"):
            for arg in args:
                yield from _facts(arg, truth)
        case Call(op=op, args=(a, b)) if a.dtype in (DType.INT64, DType.INT32):
            gap = _exact(_as_int64(a)) - _exact(_as_int64(b))
            orders = {"ge": gap, "gt": gap - 1, "le": gap * -1, "lt": gap * -1 - 1}
            if op in orders:
                yield orders[op] if holds else orders[op] * -1 - 1
            elif op == ("eq" if holds else "ne"):
                yield from (gap, gap * -1)


def _as_int64(expr: Expr) -> Expr:
    if expr.dtype is DType.INT64 or isinstance(expr, Const):
        return expr
    return Cast(DType.INT64, DType.INT64, expr)


def _related(seed: Facts, others: Facts) -> Facts:
    """`seed`, and those of `others` that share a variable with it, however indirectly."""
    chosen, rest = list(seed), list(others)
    names: set[Expr] = set()
    for fact in chosen:
        names.update(_names(fact))
        near = [other for other in rest if not names.isdisjoint(_names(other))]
        chosen += near
        rest = [other for other in rest if other not in near]
    return tuple(chosen)


@memoized
def _names(fact: Polynomial) -> set[Expr]:
    return {name for atom in fact.atoms for name in (atom, *atom.free)}


@memoized
def _impossible(facts: Facts, splits: int, settled: frozenset[Expr] = frozenset()) -> bool:
    rows, atoms = _with_axioms(facts)
    if _eliminate(rows):
        return True
    if any(row.degree > 1 for row in rows) and _eliminate(rows + _products(rows)):
        return True
    for atom in atoms if splits else ():
        if atom not in settled and (cases := _cases(atom)):
            return all(_impossible(facts + case, splits - 1, settled | {atom}) for case in cases)
    return False


def _with_axioms(facts: Facts) -> tuple[list[Polynomial], list[Expr]]:
    rows = list(facts)
    atoms: list[Expr] = []
    for row in rows:
        for atom in row.atoms:
            if atom not in atoms:
                atoms.append(atom)
                rows += _axioms(atom, facts)
    return rows, atoms


def _axioms(atom: Expr, facts: Facts) -> Sequence[Polynomial]:
    value = Polynomial.atom(atom)
    match atom:
        case Var(kind=Kind.SIZE) | Cast(value=Expr(dtype=DType.UINT32)):
            return [value]
        case Cast(value=Expr(dtype=DType.BOOL)):
            return [value, value * -1 + 1]
        case Cast(value=Cast(to=narrow)) if narrow.is_integer and narrow.itemsize < 4:
            return [value - int(narrow.lowest), value * -1 + int(narrow.highest)]
        case Cast(value=Cast(to=DType.INT32, value=wide)) if is_tame(wide):
            exact = polynomial(wide)
            margins = exact + INT32_END, exact * -1 + INT32_END - 1
            fits = all(_follows(facts, margin) for margin in margins)
            return [value - exact, exact - value] if fits else []
        case Cast(value=Call(op="min" | "max" | "mod" | "bitand" as op, args=args) as inner) if (
            inner.dtype is DType.INT32
        ):
            gap = value - Polynomial.atom(Call(DType.INT64, op, tuple(map(_as_int64, args))))
            return [gap, gap * -1]
        case Call(op="min" | "max" as op, args=args):
            return [(value - _exact(arg)) * (1 if op == "max" else -1) for arg in args]
        case Call(op="bitand", args=(_, Const(value=mask))) if mask >= 0:
            return [value, value * -1 + int(mask)]
        case Call(op="floordiv" | "mod" as op, args=(a, b)) if _follows(facts, _exact(b) - 1):
            divisor = _exact(b)
            quotient = Polynomial.atom(Call(DType.INT64, "floordiv", (a, b)))
            remainder = _exact(a) - quotient * divisor
            if op == "mod":
                return [value - remainder, remainder - value]
            return [remainder, divisor - 1 - remainder]
    return []


def _follows(facts: Facts, value: Polynomial) -> bool:
    if value.is_constant or is_nonnegative(value):
        return is_nonnegative(value)
    return _eliminate([value * -1 - 1, *facts])


def _cases(atom: Expr) -> list[Facts]:
    def equals(expr: Expr) -> Facts:
        gap = Polynomial.atom(atom) - _exact(expr)
        return gap, gap * -1

    match atom:
        case Call(op="min" | "max", args=args):
            return [equals(arg) for arg in args]
        case Call(op="select", args=(condition, a, b)):
            return [(*equals(a), *_facts(condition, TRUE)), (*equals(b), *_facts(condition, FALSE))]
        case Call(op="abs", args=(a,)) if is_tame(a):
            negated = call("neg", a)
            return [(*equals(a), _exact(a)), (*equals(negated), _exact(negated))]
    return []


def _products(rows: list[Polynomial]) -> list[Polynomial]:
    """Linear facts times non-negative factors, where that speaks of a product already present."""
    present = dict.fromkeys(m for row in rows for m, _ in row.terms if len(m) > 1)
    factors = dict.fromkeys(atom for monomial in present for atom in monomial)
    linear = tuple(row for row in rows if row.degree == 1)
    scaled = (
        row * Polynomial.atom(factor)
        for factor in factors
        if _follows(linear, Polynomial.atom(factor))
        for row in linear
    )
    return [row for row in scaled if all(len(m) < 2 or m in present for m, _ in row.terms)]


def _eliminate(facts: Iterable[Polynomial]) -> bool:
    """Whether no integers satisfy all of `facts`, taking each product for a variable."""
    columns: dict[Monomial, int] = {(): 0}
    table = [{columns.setdefault(m, len(columns)): f for m, f in fact.terms} for fact in facts]
    rows = {_tightened([row.get(at, 0) for at in range(len(columns))]) for row in table}
    while len(rows) <= _MOST_ROWS:
        if any(row[0] < 0 and not any(row[1:]) for row in rows):
            return True
        signs = ([*filter(None, column)] for column in zip(*rows, strict=True))
        counts = ((at, len(x), sum(map((0).__lt__, x))) for at, x in enumerate(signs) if at and x)
        growth = {at: above * (count - above) for at, count, above in counts}
        if not growth:
            break
        if one_sided := [at for at, count in growth.items() if not count]:
            rows = {row for row in rows if not any(map(row.__getitem__, one_sided))}
            continue
        at = min(growth, key=growth.__getitem__)
        rows = {row for row in rows if not row[at]} | {
            _tightened([a * -high[at] + b * low[at] for a, b in zip(low, high, strict=True)])
            for low in rows
            if low[at] > 0
            for high in rows
            if high[at] < 0
        }
    return False


def _tightened(row: list[int]) -> tuple[int, ...]:
    common = math.gcd(*row[1:]) or 1
    return tuple(entry // common for entry in row)
