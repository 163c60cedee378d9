"""Recurrent cells, and the loop that runs them on arrays or records them on symbolic tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from npugen.graph.errors import Unsupported
from npugen.graph.nodes import sizes
from npugen.graph.nodes.folds import matmul
from npugen.graph.nodes.indexing import concat, element, expand_dims, split, transpose
from npugen.graph.nodes.pointwise import clip, elementwise, where
from npugen.graph.nodes.positions import full, gather, grid
from npugen.graph.nodes.sizes import Size
from npugen.graph.nodes.symbolic import Final, Loop, State, Tensor, Turn

# From the turn and the states: the turn's result, and the next states.
Step = Callable[[Any, list[Any]], tuple[Any, list[Any]]]

_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "sigmoid": ("sigmoid",),
    "tanh": ("tanh",),
    "relu": ("max", 0),
}


def _scan(step: Step, states: list[Any], turns: Size, is_reversed: bool) -> list[Any]:
    """The results of all turns along a new first axis, and then the last states."""
    if isinstance(states[0], Tensor) and turns != 1:
        carried = [State(first.shape, first.dtype, [first]) for first in states]
        result, following = step(Turn((), None), [*carried])
        operands, shape = [result, *carried, *following], [turns, *result.shape]
        loop = Loop(shape, result.dtype, operands, is_reversed=is_reversed, depends_on=shape)
        return [loop, *(Final(state.shape, state.dtype, [loop, state]) for state in carried)]
    results = {-1: full(states[0], [0, *states[0].shape], 0)} if turns == 0 else {}
    for turn in range(int(turns))[:: -1 if is_reversed else 1]:
        result, states = step(turn, states)
        results[turn] = expand_dims(result, 0)
    return [concat([results[turn] for turn in sorted(results)], 0), *states]


@dataclass(frozen=True)
class Cell:
    """One direction of a node. Its methods take the input's share of the gates, and the states."""

    recurrent: Any
    bias: Any
    peepholes: Any
    activations: Sequence[str]
    limit: Any

    def _activate(self, which: int, x: Any, is_clipped: bool = True) -> Any:
        if self.activations[which].lower() not in _ACTIVATIONS:
            raise Unsupported(f"npugen does not know its activation {self.activations[which]}")
        function, *operands = _ACTIVATIONS[self.activations[which].lower()]
        x = clip(x, 0 - self.limit, self.limit) if is_clipped and self.limit is not None else x
        return elementwise(function, x, *operands)

    def _recur(self, h: Any, rows: Any, bias: Any) -> Any:
        return matmul(h, transpose(rows)) + bias

    def _gates(self, count: int) -> list[tuple[Any, Any]]:
        biases = [0] * count if isinstance(self.bias, int) else _parts(self.bias, count)
        return list(zip(split(self.recurrent, 0, None, count, True), biases, strict=True))

    def rnn(self, given: Any, h: Any) -> list[Any]:
        return [self._activate(0, given + self._recur(h, self.recurrent, self.bias))]

    def gru(self, given: Any, h: Any, resets_late: bool = False) -> list[Any]:
        (*firsts, last), (*gates, hidden) = _parts(given, 3), self._gates(3)
        pairs = zip(firsts, gates, strict=True)
        update, reset = (self._activate(0, x + self._recur(h, *gate)) for x, gate in pairs)
        past = reset * self._recur(h, *hidden) if resets_late else self._recur(reset * h, *hidden)
        return [(1 - update) * self._activate(1, last + past) + update * h]

    def gru_resetting_late(self, given: Any, h: Any) -> list[Any]:
        return self.gru(given, h, resets_late=True)

    def lstm(self, given: Any, h: Any, c: Any) -> list[Any]:
        i, o, f, new = _parts(given + self._recur(h, self.recurrent, self.bias), 4)
        peeps = None if self.peepholes is None else _parts(self.peepholes, 3)

        def gate(x: Any, which: int, state: Any) -> Any:
            return self._activate(0, x + peeps[which] * state if peeps else x)

        c = gate(f, 2, c) * c + gate(i, 0, c) * self._activate(1, new)
        return [gate(o, 1, c) * self._activate(2, c, is_clipped=False), c]


def _parts(x: Any, count: int) -> list[Any]:
    return split(x, -1, None, count, True)


def recur(
    kind: str,
    x: Any,
    weights: Sequence[Any],
    lengths: Any,
    firsts: Sequence[Any],
    direction: str,
    is_batch_first: Any,
    activations: Sequence[str],
    limit: Any,
) -> list[Any]:
    """ONNX's RNN, GRU and LSTM. `kind` names a method of `Cell`. `weights` are W, R, B and P."""
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if is_batch_first:
        x, *firsts = (None if y is None else transpose(y, [1, 0, 2]) for y in (x, *firsts))
    batch, width = x.shape[1], int(weights[1].shape[2])
    each = {"rnn": 1, "lstm": 3}.get(kind, 2)
    results = []
    for way, is_reversed in enumerate(ways):
        w, r, b, p, *given = (
            None if y is None else element(y, way, 0) for y in (*weights, *firsts)
        )
        own_bias, recurrent_bias = (0, 0) if b is None else _parts(b, 2)
        cell = Cell(r, recurrent_bias, p, activations[way * each :] or activations, limit)
        states = [full(x, [batch, width], 0) if first is None else first for first in given]
        for state in states:
            sizes.equate(state.shape[0], batch)
        step = _stepping(getattr(cell, kind), matmul(x, transpose(w)) + own_bias, lengths)
        y, *lasts = _scan(step, states, x.shape[0], is_reversed)
        if lengths is not None:
            lasts = [where(expand_dims(lengths, 1) > 0, last, 0) for last in lasts]
        results.append([expand_dims(y, 1), *(expand_dims(last, 0) for last in lasts)])
    y, *lasts = (concat(parts, int(k == 0)) for k, parts in enumerate(zip(*results, strict=True)))
    if is_batch_first:
        return [transpose(y, [2, 0, 1, 3]), *(transpose(last, [1, 0, 2]) for last in lasts)]
    return [y, *lasts]


def _stepping(advance: Callable[..., list[Any]], given: Any, lengths: Any) -> Step:
    """Past the length of a sequence, its states rest and its result is 0."""

    def step(turn: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        following = advance(gather(given, [turn, *grid(given, given.shape[1:])]), *states)
        if lengths is None:
            return following[0], following
        is_on = expand_dims(lengths, 1) > turn
        kept = [where(is_on, new, old) for new, old in zip(following, states, strict=True)]
        return where(is_on, following[0], 0), kept

    return step
