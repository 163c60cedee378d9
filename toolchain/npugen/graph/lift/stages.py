"""Chooses which recorded tensors get a stage: only those where a person would make one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from npugen.graph.nodes.symbolic import (
    Concat,
    Final,
    Gather,
    Guard,
    Iota,
    Loop,
    Number,
    Prefix,
    Ranking,
    Reduce,
    Scatter,
    State,
    Tensor,
    Turn,
    View,
    walk,
)

# An expression with more reads and numbers than this is cut into stages.
_MOST_LEAVES = 6
_ON_SUBSCRIPTS = {"add", "sub", "mul", "floordiv", "mod", "neg", "min", "max", "where"}
_ON_SUBSCRIPTS |= {"lt", "le", "gt", "ge", "eq", "ne", "and"}


def long_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size != 1]


def gives_pair(tensor: Tensor) -> bool:
    is_position = isinstance(tensor, Reduce) and tensor.reducer in ("argmax", "argmin")
    return is_position or isinstance(tensor, Ranking)


def choose_stages(outputs: Sequence[Tensor]) -> list[Tensor]:
    """What is used twice, a reduction that is spread out again, and parts of what is too long."""
    return _Chooser(outputs).stages()


def in_loop(loop: Loop) -> set[Tensor]:
    """The tensors that change from turn to turn, but for the states."""
    changing: set[Tensor] = {state for state, _ in loop.carried}
    earlier = {x for x in walk(loop.operands) if isinstance(x, Loop | Final)}
    for tensor in walk(loop.operands, earlier):
        if isinstance(tensor, Turn) or not changing.isdisjoint(tensor.operands):
            changing.add(tensor)
    return {tensor for tensor in changing if not isinstance(tensor, State)}


class _Chooser:
    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self._order, self._stages = list(walk(outputs)), set(outputs)
        self._leaves: dict[Tensor, int] = {}
        self._reduces: set[Tensor] = set()
        # The compiler must see how a subscript is computed, and a read must stay in its guard.
        self._subscripts: set[Tensor] = set()
        self._unguarded: set[Tensor] = set()

    def stages(self) -> list[Tensor]:
        uses = Counter[Tensor]()
        for tensor in reversed(self._order):
            is_seen_through = isinstance(tensor, View) and tensor not in self._stages
            for operand in tensor.operands:
                uses[operand] += uses[tensor] if is_seen_through else 1
        for tensor in self._order:
            self._classify(tensor)
            self._cut_operands(tensor)
            self._count(tensor)
            is_shared = uses[tensor] > 1 and not isinstance(tensor, View)
            is_statement = isinstance(tensor, Prefix | Scatter | State | Loop) or gives_pair(tensor)
            if tensor in self._stages or is_shared or is_statement:
                self._cut(tensor)
        return [tensor for tensor in self._order if tensor in self._stages]

    def _classify(self, tensor: Tensor) -> None:
        parts = [x for x in tensor.operands if not isinstance(x, Number) or type(x.value) is float]
        is_plain = isinstance(tensor, View) or getattr(tensor, "function", "") in _ON_SUBSCRIPTS
        if isinstance(tensor, Iota | Turn) or (is_plain and parts and self._subscripts >= {*parts}):
            self._subscripts.add(tensor)
        has_unguarded = not self._unguarded.isdisjoint(tensor.operands)
        if isinstance(tensor, Guard):
            has_unguarded = tensor.function == "if"
        if isinstance(tensor, Gather) and tensor.may_stray:
            has_unguarded = True
        if has_unguarded and not isinstance(tensor, Reduce):
            self._unguarded.add(tensor)

    def _cut_operands(self, tensor: Tensor) -> None:
        leaves = self._leaves
        if isinstance(tensor, Gather | Prefix | Ranking | Scatter):
            self._cut(tensor.operands[isinstance(tensor, Scatter)])
        for operand in tensor.operands:
            is_spread = len(long_axes(tensor)) > len(long_axes(operand))
            is_nested = is_spread or isinstance(tensor, Reduce | Concat | Gather | Guard)
            if isinstance(tensor, Loop) or (operand in self._reduces and is_nested):
                self._cut(operand)
        by_size = sorted(tensor.operands, key=leaves.__getitem__)
        while by_size and not isinstance(tensor, Concat | View):
            if sum(leaves[operand] for operand in tensor.operands) <= _MOST_LEAVES:
                break
            self._cut(by_size.pop())

    def _count(self, tensor: Tensor) -> None:
        leaves = sum(self._leaves[operand] for operand in tensor.operands) or 1
        self._leaves[tensor] = 0 if tensor in self._subscripts else leaves
        if isinstance(tensor, Reduce) or not self._reduces.isdisjoint(tensor.operands):
            self._reduces.add(tensor)
            self._leaves[tensor] += isinstance(tensor, Reduce)

    def _cut(self, tensor: Tensor) -> None:
        if tensor in self._unguarded or tensor in self._subscripts:
            return
        while isinstance(tensor, View) and tensor not in self._stages:
            self._leaves[tensor] = 1
            self._reduces.discard(tensor)
            tensor = tensor.operands[0]
        if tensor.operands:
            self._stages.add(tensor)
        self._leaves[tensor] = 1
        self._reduces.discard(tensor)
