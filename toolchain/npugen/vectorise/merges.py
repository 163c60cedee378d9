"""Merging the lanes that have shared out a fold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest

from npugen.ir.expr import Expr, Kind, Var, integer
from npugen.loops.nest import Block, Let, Monoid, Statement, twin
from npugen.vectorise.primitives import plain
from npugen.vectorise.values import VectorValues, vector_call

State = tuple[Var, ...]


@dataclass(frozen=True)
class _Packed:
    """Vectors in which each of several states has a block of lanes. `starts` says where."""

    vectors: State
    starts: Mapping[State, int]


def merged_lanes(
    monoid: Monoid, parts: Mapping[State, Sequence[State]], values: VectorValues, width: int
) -> Block:
    """Sets each scalar state to the merge of all lanes of its `parts`.

    Each step frees half the lanes of a vector, so two states go on in one.
    """
    merger = _Merger(monoid, values)
    packs = [_Packed(merger.tree(vectors), {state: 0}) for state, vectors in parts.items()]
    for halving in range(1, width.bit_length()):
        pairs = zip_longest(packs[::2], packs[1::2])
        packs = [merger.halved(a, b, width >> halving) for a, b in pairs]
    results = {
        var: vector_call("lane", var.dtype, vector, integer(start))
        for pack in packs
        for state, start in pack.starts.items()
        for var, vector in zip(state, pack.vectors, strict=True)
    }
    return (*merger.statements, *(Let(var, value) for var, value in results.items()))


def greatest_lane(vectors: Iterable[Expr], width: int) -> Expr:
    most = reduce(lambda a, b: vector_call("max", a.dtype, a, b), vectors)
    for halving in range(1, width.bit_length()):
        odds = vector_call("odds", most.dtype, most, most, integer(width >> halving))
        most = vector_call("max", most.dtype, most, odds)
    return vector_call("lane", most.dtype, most, integer(0))


class _Merger:
    def __init__(self, monoid: Monoid, values: VectorValues) -> None:
        self.monoid, self.values = monoid, values
        self.statements: list[Statement] = []

    def _named(self, vectors: Sequence[Expr]) -> State:
        state = tuple(twin(var, kind=Kind.VECTOR) for var in self.monoid.left)
        self.statements += map(Let, state, vectors)
        return state

    def _merged(self, a: State, b: State) -> State:
        return self._named([self.values(plain(value)) for value in self.monoid.merged(a, b)])

    def tree(self, parts: Sequence[State]) -> State:
        if len(parts) == 1:
            return parts[0]
        return self._merged(self.tree(parts[::2]), self.tree(parts[1::2]))

    def halved(self, a: _Packed, b: _Packed | None, size: int) -> _Packed:
        def blocks(op: str, other: _Packed) -> State:
            pairs = zip(a.vectors, other.vectors, strict=True)
            return self._named([vector_call(op, x.dtype, x, y, integer(size)) for x, y in pairs])

        if b is None:
            return _Packed(self._merged(a.vectors, blocks("odds", a)), a.starts)
        starts = {**a.starts, **{state: start + size for state, start in b.starts.items()}}
        return _Packed(self._merged(blocks("evens", b), blocks("odds", b)), starts)
