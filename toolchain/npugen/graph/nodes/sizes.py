"""Sizes and subscripts as sums of multiples of symbols."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from npugen.graph.errors import Misapplied, Unsupported


@dataclass(eq=False)
class Symbol:
    """`hint` is a value that it was seen to have, and always has if `is_static`.

    A symbol stays free for as long as it can, so that one operator serves many sizes.
    """

    name: str = ""
    hint: int | None = None
    is_static: bool = False
    bound_to: Size | None = None


@dataclass(frozen=True)
class Sum:
    terms: tuple[tuple[Symbol, int], ...]
    offset: int = 0

    def __add__(self, other: Any) -> Size:
        if isinstance(other, Sum):
            return _collect((*self.terms, *other.terms), self.offset + other.offset)
        return Sum(self.terms, self.offset + int(other))

    def __mul__(self, other: Any) -> Size:
        if isinstance(other, Sum) and not is_static(other):
            return other * int(self)
        factor = int(other)
        return _collect(tuple((s, k * factor) for s, k in self.terms), self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Any) -> Size:
        return self + (-other if isinstance(other, Sum) else -int(other))

    def __rsub__(self, other: Any) -> Size:
        return -self + int(other)

    def __int__(self) -> int:
        """The value of a static size, whose symbols are no longer free once this is asked."""
        if not is_static(self):
            raise Unsupported("it needs the value of a size that is only known at run time")
        for symbol in symbols(self):
            symbol.bound_to = symbol.hint
        value = resolve(self)
        assert isinstance(value, int)
        return value

    def __str__(self) -> str:
        parts = [(k, s.name if abs(k) == 1 else f"{abs(k)} * {s.name}") for s, k in self.terms]
        parts += [(self.offset, str(abs(self.offset)))] if self.offset else []
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text.removeprefix("+ ")


Size: TypeAlias = int | Sum


def variable(name: str = "", hint: int | None = None, is_static: bool = False) -> Sum:
    return Sum(((Symbol(name, hint, is_static), 1),))


def _collect(terms: tuple[tuple[Symbol, int], ...], offset: int) -> Size:
    factors: dict[Symbol, int] = {}
    for symbol, factor in terms:
        factors[symbol] = factors.get(symbol, 0) + factor
    kept = tuple((symbol, factor) for symbol, factor in factors.items() if factor)
    return Sum(kept, offset) if kept else offset


def resolve(size: Any) -> Size:
    """`size` in terms of the symbols that are still free."""
    if not isinstance(size, Sum):
        return int(size)
    total: Size = size.offset
    for symbol, factor in size.terms:
        free = symbol.bound_to is None
        total += Sum(((symbol, factor),)) if free else resolve(symbol.bound_to) * factor
    return total


def symbols(size: Size) -> list[Symbol]:
    size = resolve(size)
    return [symbol for symbol, _ in size.terms] if isinstance(size, Sum) else []


def is_static(size: Size) -> bool:
    return all(symbol.is_static for symbol in symbols(size))


def is_same(a: Size, b: Size) -> bool:
    return resolve(a - b) == 0


def hint(size: Size) -> int | None:
    size = resolve(size)
    if isinstance(size, int):
        return size
    if any(symbol.hint is None for symbol, _ in size.terms):
        return None
    return size.offset + sum((symbol.hint or 0) * factor for symbol, factor in size.terms)


def equate(a: Size, b: Size) -> Size:
    """Take two sizes to be equal from now on. The operator checks that on every call."""
    difference = resolve(a - b)
    if hint(difference) not in (0, None):
        raise Misapplied(f"sizes {hint(a)} and {hint(b)} do not agree")
    if isinstance(difference, Sum):
        solvable = [(symbol, k) for symbol, k in reversed(difference.terms) if abs(k) == 1]
        if not solvable:
            return equate(int(a), int(b))
        # Bind a size that stands alone, and keep a static one, whose value may yet be needed.
        alone = [symbols(side)[0] for side in (a, b) if _is_symbol(side)]
        symbol, k = min(solvable, key=lambda term: (term[0] not in alone, term[0].is_static))
        symbol.bound_to = (Sum(((symbol, k),)) - difference) * k
    return resolve(a)


def _is_symbol(size: Size) -> bool:
    size = resolve(size)
    return isinstance(size, Sum) and not size.offset and [k for _, k in size.terms] == [1]


def broadcast(a: Size, b: Size) -> Size:
    a, b = resolve(a), resolve(b)
    if a == 1 or b == 1:
        return b if a == 1 else a
    for one, other in ((a, b), (b, a)):
        if hint(one) == 1 and hint(other) not in (1, None):
            equate(one, 1)
            return resolve(other)
    return equate(a, b)
