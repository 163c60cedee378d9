"""int64 expressions as sums of products, which wrapping arithmetic leaves exact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from npugen.ir.expr import Call, Const, Expr, Kind, Var, integer
from npugen.ir.memo import memoized
from npugen.runtime.dtypes import DType

Monomial = tuple[Expr, ...]

_MOST_TERMS = 32
_MOST_FACTORS = 4


@memoized
def sort_key(expr: Expr) -> tuple[Any, ...]:
    """An order that is the same in every run, with what changes in inner loops last."""
    newest = max((var.serial for var in expr.free if var.kind is Kind.INDEX), default=0)
    if isinstance(expr, Var):
        return newest, "Var", (expr.name, expr.serial)
    labels = tuple(str(getattr(expr, name, "")) for name in ("op", "tensor", "dtype"))
    literal = repr(expr.value) if isinstance(expr, Const) else ""
    return newest, type(expr).__name__, labels, literal, tuple(map(sort_key, expr.operands))


@memoized
def _monomial_key(monomial: Monomial) -> tuple[Any, ...]:
    return not monomial, *map(sort_key, reversed(monomial))


def wrap(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def collect(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        total: dict[Monomial, int] = {}
        for monomial, factor in terms:
            total[monomial] = total.get(monomial, 0) + factor
        ordered = sorted(total, key=_monomial_key) if len(total) > 1 else total
        return Polynomial(tuple((x, factor) for x in ordered if (factor := wrap(total[x]))))

    @staticmethod
    def atom(expr: Expr) -> Polynomial:
        return Polynomial((((expr,), 1),))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        extra = (((), other),) if isinstance(other, int) else other.terms
        return Polynomial.collect(self.terms + extra)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        right = (((), other),) if isinstance(other, int) else other.terms
        return Polynomial.collect(
            (tuple(sorted(a + b, key=sort_key)), p * q) for a, p in self.terms for b, q in right
        )

    @property
    def constant(self) -> int:
        return dict(self.terms).get((), 0)

    @property
    def is_constant(self) -> bool:
        return not any(monomial for monomial, _ in self.terms)

    @property
    def is_natural(self) -> bool:
        """Whether it only adds and multiplies sizes, and so is never negative."""
        are_sizes = all(isinstance(x, Var) and x.kind is Kind.SIZE for x in self.atoms)
        return are_sizes and all(factor > 0 for _, factor in self.terms)

    @property
    def degree(self) -> int:
        return max((len(monomial) for monomial, _ in self.terms), default=0)

    @property
    def atoms(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    def split(self, atom: Expr) -> tuple[Polynomial, Polynomial]:
        """`(slope, rest)` such that this is `slope * atom + rest`."""
        slope, rest = [], []
        for monomial, factor in self.terms:
            if atom in monomial:
                at = monomial.index(atom)
                slope.append((monomial[:at] + monomial[at + 1 :], factor))
            else:
                rest.append((monomial, factor))
        return Polynomial.collect(slope), Polynomial(tuple(rest))

    def expr(self) -> Expr:
        terms = list(self.terms)
        first = next((term for term in terms if term[1] > 0), None)
        if first is not None and terms[0][1] < 0:
            terms.remove(first)
            terms.insert(0, first)
        if not terms:
            return integer(0)
        total = _product(*terms[0])
        for monomial, factor in terms[1:]:
            op = "sub" if factor < 0 else "add"
            total = Call(DType.INT64, op, (total, _product(monomial, wrap(abs(factor)))))
        return total


def _product(monomial: Monomial, factor: int) -> Expr:
    factors = monomial if factor == 1 and monomial else (*monomial, integer(factor))
    return reduce(lambda a, b: Call(DType.INT64, "mul", (a, b)), factors)


@memoized
def polynomial(expr: Expr) -> Polynomial:
    match expr:
        case Const(value=value):
            return Polynomial() + int(value)
        case Call(op="add", args=(a, b)):
            return polynomial(a) + polynomial(b)
        case Call(op="sub", args=(a, b)):
            return polynomial(a) - polynomial(b)
        case Call(op="neg", args=(a,)):
            return polynomial(a) * -1
        case Call(op="mul", args=(a, b)):
            p, q = polynomial(a), polynomial(b)
            if len(p.terms) * len(q.terms) <= _MOST_TERMS and p.degree + q.degree <= _MOST_FACTORS:
                return p * q
    return Polynomial.atom(expr)


@memoized
def slope(expr: Expr, var: Var) -> Expr | None:
    """How much `expr` grows with each step of `var`, if that is the same for every step."""
    if var not in expr.free:
        return integer(0)
    factor, rest = polynomial(expr).split(var)
    if any(var in atom.free for atom in factor.atoms + rest.atoms):
        return None
    return factor.expr()
