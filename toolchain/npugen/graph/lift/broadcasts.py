"""Finds the broadcasts that `broadcast: true` can express, and what else a call must satisfy.

The flag stretches an input before the formula sees it. That is what the nodes do only if nothing
reads the axis at its own length. In `sum(x) * w` the sum does, so there `x` keeps a size of its
own, and the formula chooses its subscript.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Call, Condition, Size, Sum, Symbol
from npugen.graph.nodes.symbolic import Tensor


def merge_broadcast_sizes(inputs: Sequence[Tensor], needed: Iterable[Size]) -> set[Tensor]:
    """Binds sizes that matter only once they are broadcast, and gives the inputs to stretch.

    `needed` has the sizes of the outputs, and those that the results depend on.
    """
    axes = [(tensor, size) for tensor in inputs for size in tensor.shape]
    owners: defaultdict[Symbol, set[Tensor]] = defaultdict(set)
    uses: defaultdict[Symbol, set[Hashable]] = defaultdict(set)
    for tensor, size in axes:
        if isinstance(symbol := sizes.lone_term(size), Symbol) and symbol.value is None:
            owners[symbol].add(tensor)
    computed = [size for _, size in axes if not isinstance(sizes.lone_term(size), Symbol)]
    for size in (*needed, *computed):
        for symbol, use in _uses(sizes.resolve(size)):
            uses[symbol].add(use)
    targets: defaultdict[object, list[Size]] = defaultdict(list)
    for symbol in _own_symbols(inputs):
        for free in sizes.symbols(sizes.size_of(symbol)):
            targets[free] += symbol.stretched_to

    stretched: set[Tensor] = set()
    firsts: dict[Hashable, Symbol] = {}
    for symbol, tensors in owners.items():
        lengths = frozenset(map(sizes.static_value, targets[symbol]))
        if uses[symbol]:
            first = firsts.setdefault((frozenset(uses[symbol]), lengths), symbol)
            if first is not symbol:
                symbol.bound_to = sizes.size_of(first)
                stretched |= tensors | owners[first]
        elif len(lengths) > 1:
            symbol.bound_to = 1
        elif lengths:
            for target in targets[symbol]:
                sizes.equate(sizes.size_of(symbol), target)
            stretched |= tensors
    return stretched


def _uses(size: Size) -> Iterator[tuple[Symbol, Symbol | Call]]:
    """Each symbol in a size, with the broadcast that it enters by, or else with itself."""
    for term, _ in size.terms if isinstance(size, Sum) else ():
        if isinstance(term, Symbol):
            yield term, term
            continue
        for operand in term.operands:
            symbol = sizes.lone_term(operand)
            if term.function is sizes.broadcast_size and isinstance(symbol, Symbol):
                yield symbol, term
            else:
                yield from _uses(operand)


def _own_symbols(inputs: Sequence[Tensor]) -> Iterator[Symbol]:
    """The symbols that the inputs were given, bound or not."""
    for size in (size for tensor in inputs for size in tensor.raw_shape if isinstance(size, Sum)):
        yield from (term for term, _ in size.terms if isinstance(term, Symbol))


def open_conditions(inputs: Sequence[Tensor]) -> list[Condition]:
    """The conditions of the nodes that the inputs' shapes do not already state."""
    found: dict[Condition, None] = {}
    for symbol in _own_symbols(inputs):
        for condition in symbol.conditions:
            pairs = [(sizes.resolve(a), sizes.resolve(b)) for a, b in condition]
            if not any(a == b for a, b in pairs) and not _always_holds(pairs):
                found[tuple(dict.fromkeys(pairs))] = None
    return list(found)


def _always_holds(pairs: list[tuple[Size, Size]]) -> bool:
    """True for `N == (N if N != 1 else M) or N == 1`."""
    size, call = pairs[0][0], sizes.lone_term(pairs[0][1])
    if not isinstance(call, Call) or call.function is not sizes.broadcast_size:
        return False
    return call.operands[0] == size and (size, 1) in pairs
