"""Sizes and subscripts as sums of multiples of symbols, and of functions of other sizes.

Nothing here assumes more than the nodes do. Two sizes become one only where a node fails unless
they are equal, and a slice or a broadcast of sizes that are unknown stays a `Call`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from npugen.graph.errors import Misapplied, Unsupported


@dataclass(eq=False)
class Symbol:
    """`value` is known if the size is static. Even so the symbol stays free for as long as it can,
    so that one operator serves many sizes.

    `conditions` are those that it is the first symbol of. `stretched_to` has the static sizes that
    it is broadcast to.
    """

    name: str = ""
    value: int | None = None
    bound_to: Size | None = None
    conditions: list[Condition] = field(default_factory=list)
    stretched_to: list[Size] = field(default_factory=list)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Call:
    """`function` is one of those below, such as `minimum`, which could not work the size out."""

    function: Callable[..., Size]
    operands: tuple[Size, ...]

    def _key(self) -> object:
        is_symmetric = self.function in (minimum, maximum, broadcast_size)
        return self.function, frozenset(self.operands) if is_symmetric else self.operands

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        *firsts, last = self.operands
        if self.function is broadcast_size:
            return f"({''.join(f'{size} if {size} != 1 else ' for size in firsts)}{last})"
        if self.function is floor_divide:
            return f"(({firsts[0]}) // {last})"
        if self.function is unless_empty:
            return f"({firsts[1]} if {firsts[0]} > 0 else {last})"
        return f"{'min' if self.function is minimum else 'max'}({firsts[0]}, {last})"


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple[tuple[Symbol | Call, int], ...]
    offset: int = 0

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Sum)
            and self.offset == other.offset
            and set(self.terms) == set(other.terms)
        )

    def __hash__(self) -> int:
        return hash((frozenset(self.terms), self.offset))

    def __add__(self, other: Any) -> Size:
        if isinstance(other, Sum):
            return _collect((*self.terms, *other.terms), self.offset + other.offset)
        if not hasattr(other, "__int__"):
            return NotImplemented
        return Sum(self.terms, self.offset + int(other))

    def __mul__(self, other: Any) -> Size:
        if not hasattr(other, "__int__"):
            return NotImplemented
        if isinstance(other, Sum) and not is_static(other):
            return other * int(self)
        factor = int(other)
        return _collect(tuple((s, k * factor) for s, k in self.terms), self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Any) -> Size:
        if not hasattr(other, "__int__"):
            return NotImplemented
        return self + (-other if isinstance(other, Sum) else -int(other))

    def __rsub__(self, other: Any) -> Size:
        return -self + int(other)

    def __int__(self) -> int:
        """The value of a static size, whose symbols are no longer free once this is asked."""
        if not is_static(self):
            raise Unsupported("it needs the value of a size that is only known at run time")
        for symbol in symbols(self):
            symbol.bound_to = symbol.value
        value = resolve(self)
        assert isinstance(value, int)
        return value

    def __str__(self) -> str:
        parts = [(k, f"{s}" if abs(k) == 1 else f"{abs(k)} * {s}") for s, k in self.terms]
        parts += [(self.offset, str(abs(self.offset)))] if self.offset else []
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text.removeprefix("+ ")


Size: TypeAlias = int | Sum
# It holds if the two sizes of any pair are equal.
Condition: TypeAlias = tuple[tuple[Size, Size], ...]


def variable(name: str = "", value: int | None = None) -> Sum:
    return size_of(Symbol(name, value))


def size_of(term: Symbol | Call) -> Sum:
    return Sum(((term, 1),))


def lone_term(size: Size) -> Symbol | Call | None:
    """The symbol of `N` or the call of `min(N, 4)`, and nothing for `N + 1`."""
    match resolve(size):
        case Sum(terms=[(term, 1)], offset=0):
            return term
    return None


def _collect(terms: tuple[tuple[Symbol | Call, int], ...], offset: int) -> Size:
    factors: dict[Symbol | Call, int] = {}
    for term, factor in terms:
        factors[term] = factors.get(term, 0) + factor
    kept = tuple((term, factor) for term, factor in factors.items() if factor)
    return Sum(kept, offset) if kept else offset


def _read_terms(size: Size, read: Callable[[Symbol], Size]) -> Size:
    """`size` with each symbol replaced, and its calls made anew."""
    if not isinstance(size, Sum):
        return int(size)
    total: Size = size.offset
    for term, factor in size.terms:
        if isinstance(term, Symbol):
            total += read(term) * factor
        else:
            total += term.function(*(_read_terms(each, read) for each in term.operands)) * factor
    return total


def resolve(size: Any) -> Size:
    """`size` in terms of the symbols that are still free."""
    return _read_terms(size, lambda s: size_of(s) if s.bound_to is None else resolve(s.bound_to))


def substitute(size: Size, symbol: Symbol, value: Size) -> Size:
    return _read_terms(resolve(size), lambda each: value if each is symbol else size_of(each))


def _symbols(size: Size) -> Iterator[Symbol]:
    for term, _ in size.terms if isinstance(size, Sum) else ():
        if isinstance(term, Symbol):
            yield term
        else:
            yield from (symbol for each in term.operands for symbol in _symbols(each))


def symbols(size: Size) -> list[Symbol]:
    return list(dict.fromkeys(_symbols(resolve(size))))


def static_value(size: Size) -> int | None:
    """Unlike `int`, it leaves the symbols free."""
    value = _read_terms(resolve(size), lambda s: size_of(s) if s.value is None else s.value)
    return value if isinstance(value, int) else None


def is_static(size: Size) -> bool:
    return all(symbol.value is not None for symbol in symbols(size))


def is_same(a: Size, b: Size) -> bool:
    return resolve(a - b) == 0


def bounds(size: Size) -> tuple[float, float]:
    """The least and the most that a resolved size can be."""
    if isinstance(size, int):
        return size, size
    ends = [sorted(end * factor for end in _term_bounds(term)) for term, factor in size.terms]
    return size.offset + sum(low for low, _ in ends), size.offset + sum(high for _, high in ends)


def _term_bounds(term: Symbol | Call) -> tuple[float, float]:
    if isinstance(term, Symbol) or term.function not in (minimum, maximum):
        return 0, math.inf
    pick = min if term.function is minimum else max
    lows, highs = zip(*map(bounds, term.operands), strict=True)
    return pick(lows), pick(highs)


def minimum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else size_of(Call(minimum, (a, b)))


def maximum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if low >= 0 else b if high <= 0 else size_of(Call(maximum, (a, b)))


def floor_divide(size: Size, divisor: int) -> Size:
    """Of a size that is not negative."""
    if isinstance(size, int):
        return size // divisor
    if any(factor % divisor for _, factor in size.terms):
        return size_of(Call(floor_divide, (size, divisor)))
    return Sum(tuple((term, k // divisor) for term, k in size.terms), size.offset // divisor)


def ceil_divide(size: Size, divisor: int) -> Size:
    return floor_divide(size + divisor - 1, divisor)


def unless_empty(length: Size, size: Size, otherwise: Size) -> Size:
    """`size if length > 0 else otherwise`."""
    low, high = bounds(length)
    if low > 0 or high == 0 or size == otherwise:
        return size if low > 0 else otherwise
    return size_of(Call(unless_empty, (length, size, otherwise)))


def _broadcast_operands(size: Size) -> tuple[Size, ...]:
    match size:
        case Sum(terms=[(Call() as call, 1)], offset=0) if call.function is broadcast_size:
            return call.operands
    return (size,)


def broadcast_size(*sizes: Size) -> Size:
    """The one that is not 1, of sizes that are known to broadcast."""
    parts = dict.fromkeys(part for size in sizes for part in _broadcast_operands(size))
    longer = [size for size in parts if static_value(size) != 1]
    static = [size for size in longer if is_static(size)]
    if static or len(longer) < 2:
        return (static or longer or [1])[0]
    return size_of(Call(broadcast_size, tuple(longer)))


def broadcast(a: Size, b: Size) -> Size:
    """The size of an axis along which two operands meet."""
    a, b = resolve(a), resolve(b)
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    for one, other in ((a, b), (b, a)):
        if static_value(one) == 1:
            equate(one, 1)
            return resolve(other)
    if is_static(a) and is_static(b):
        return equate(a, b)
    result = broadcast_size(a, b)
    for part in (*_broadcast_operands(a), *_broadcast_operands(b)):
        require((part, result), (part, 1))
        if is_static(result) and isinstance(symbol := lone_term(part), Symbol) and part != result:
            symbol.stretched_to.append(result)
    return result


def require(*pairs: tuple[Size, Size]) -> None:
    """Have the operator check on every call that the sizes of some pair are equal."""
    if all(static_value(a - b) for a, b in pairs):
        raise Misapplied(
            f"sizes {' and '.join(str(static_value(n)) for n in pairs[0])} do not agree"
        )
    for symbol in [each for pair in pairs for size in pair for each in symbols(size)][:1]:
        symbol.conditions.append(pairs)


def equate(a: Size, b: Size) -> Size:
    """Take two sizes to be equal from now on, as a node fails otherwise."""
    difference = resolve(a - b)
    if static_value(difference) not in (0, None):
        raise Misapplied(f"sizes {static_value(a)} and {static_value(b)} do not agree")
    if isinstance(difference, Sum):
        uses, is_known = list(_symbols(difference)), is_static(difference)
        # A static symbol is never bound to what is dynamic, as its value may yet be needed.
        solvable = [
            (term, k)
            for term, k in reversed(difference.terms)
            if isinstance(term, Symbol) and abs(k) == 1 and uses.count(term) == 1
            if is_known or term.value is None
        ]
        if solvable:
            alone = [lone_term(a), lone_term(b)]
            symbol, k = min(solvable, key=lambda term: term[0] not in alone)
            symbol.bound_to = (Sum(((symbol, k),)) - difference) * k
        elif is_known:
            return equate(int(a), int(b))
        else:
            require((a, b))
    return resolve(b if is_static(b) and not is_static(a) else a)
