"""Running two axes as one, where every tensor that has them stores them back to back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from npugen.ir.arith.algebra import ONE, ZERO, call, mul, replace_in, sub
from npugen.ir.expr import OUTER_SIZE, Axis, Component, Expr, Read, Var, rewriter, walk
from npugen.ir.program import Result, Role, Stage, Tensor, map_stage, stage_nodes
from npugen.loops.layout import stride
from npugen.loops.nest import Monoid, twin
from npugen.loops.plan import Plan, accesses_of, all_axes, is_rectangular
from npugen.schedule.transformation import Illegal, Level, transformation

_Positions = dict[str, tuple[int, int]]
_Pairs = dict[Var, Var]


@transformation(Level.STAGES)
def collapse(plan: Plan, name: str, axis: int) -> Plan:
    """Merges `axis` of that argument with the one that it stores next."""
    pairs = [p for x in plan.program.arguments if x.name == name for p in neighbours(x)]
    done = next((collapsed(plan, name, pair) for pair in pairs if pair[0] == axis), None)
    if done is None:
        raise Illegal("neighbouring axes of an argument, which all stages run through together")
    return done


def neighbours(tensor: Tensor) -> Iterator[tuple[int, int]]:
    stored = [a for a in tensor.stored_axes if a.part != "whole" or tensor.shape[a.axis] is not ONE]
    for a, b in pairwise(stored):
        if a.part == b.part == "whole" and tensor.shape[a.axis] is not OUTER_SIZE:
            yield a.axis, b.axis


def collapsed(plan: Plan, name: str, seed: tuple[int, int]) -> Plan | None:
    stages, tensors = plan.program.stages, plan.program.tensors
    sizes = tuple(tensors[name].shape[at] for at in seed)
    found = _closure([access for stage in stages for access in accesses_of(stage)], name, seed)
    if found is None:
        return None
    positions, pairs = found
    if any(plan.has_named_loops(x) and pairs.keys() & all_axes(x) for x in stages):
        return None
    axes = {var: axis for stage in stages for var, axis in all_axes(stage).items()}
    for pair in pairs.items():
        if not all(
            v in axes and is_rectangular(axes[v]) and axes[v].stop is n
            for v, n in zip(pair, sizes, strict=True)
        ):
            return None
    for other, (p, q) in positions.items():
        tensor = tensors[other]
        adjacent = tensor.role is Role.LOCAL or (p, q) in neighbours(tensor)
        if not adjacent or (tensor.shape[p], tensor.shape[q]) != sizes:
            return None
    merged = [_Merger(positions, pairs, sizes).stage(stage) for stage in stages]
    # An index that is left over was used for more than addressing those tensors.
    if any(node in pairs for stage in merged for node in stage_nodes(stage)):
        return None
    if any(var in pairs for stage in merged for var in all_axes(stage)):
        return None
    reshaped = [
        replace(tensors[other], shape=_placed(tensors[other].shape, at, ONE, mul(*sizes)))
        for other, at in positions.items()
    ]
    return plan.with_stages(merged, reshaped).assuming(
        call("eq", _stride(tensors[other], p), mul(sizes[1], _stride(tensors[other], q)))
        for other, (p, q) in positions.items()
        if tensors[other].role is not Role.LOCAL
    )


def _stride(tensor: Tensor, axis: int) -> Expr:
    return stride(tensor, [stored.axis for stored in tensor.stored_axes].index(axis))


def _closure(
    accesses: Sequence[Read | Result], name: str, seed: tuple[int, int]
) -> tuple[_Positions, _Pairs] | None:
    """All tensors and indices that must collapse together, or None if they do not line up."""
    positions: _Positions = {name: seed}
    pairs: _Pairs = {}
    size = 0
    while size < (size := len(positions) + len(pairs)):
        for access in accesses:
            place = access.subscripts
            for outer, inner in pairs.items():
                if outer in place and inner in place:
                    positions.setdefault(access.tensor, (place.index(outer), place.index(inner)))
            if access.tensor in positions:
                a, b = (place[at] for at in positions[access.tensor])
                if not (isinstance(a, Var) and isinstance(b, Var) and a.serial and b.serial):
                    return None
                if pairs.setdefault(a, b) is not b:
                    return None
    distinct = len({*pairs, *pairs.values()}) == 2 * len(pairs)
    return (positions, pairs) if pairs and distinct else None


def _placed(old: tuple[Expr, ...], at: tuple[int, int], a: Expr, b: Expr) -> tuple[Expr, ...]:
    return tuple({at[0]: a, at[1]: b}.get(position, item) for position, item in enumerate(old))


class _Merger:
    def __init__(self, positions: _Positions, pairs: _Pairs, sizes: tuple[Expr, ...]) -> None:
        self.positions, self.pairs, self.sizes = positions, pairs, sizes
        self.joined = {b: twin(b, name=f"{a.name}_{b.name}") for a, b in pairs.items()}

    def stage(self, stage: Stage) -> Stage:
        results = (replace(r, subscripts=self._subscripts(r)) for r in stage.results)
        stage = replace(stage, axes=self._axes(stage.axes, True), results=tuple(results))
        values = {b: sub(self.joined[b], mul(a, self.sizes[1])) for a, b in self.pairs.items()}
        rewrite = rewriter(self._rule)
        return map_stage(stage, lambda expr: replace_in(rewrite(expr), values))

    def _rule(self, node: Expr) -> Expr:
        if isinstance(node, Read):
            return replace(node, subscripts=self._subscripts(node))
        if isinstance(node, Component):
            reducer = node.reduction.reducer
            any_order = isinstance(reducer, Monoid) and reducer.commutative and not reducer.in_order
            axes = self._axes(node.reduction.axes, any_order)
            return replace(node, reduction=replace(node.reduction, axes=axes))
        return node

    def _subscripts(self, access: Read | Result) -> tuple[Expr, ...]:
        if access.tensor not in self.positions:
            return access.subscripts
        at = self.positions[access.tensor]
        inner = next(node for node in walk([access.subscripts[at[1]]]) if isinstance(node, Var))
        return _placed(access.subscripts, at, ZERO, self.joined[inner])

    def _axes(self, axes: tuple[Axis, ...], any_order: bool) -> tuple[Axis, ...]:
        for a, b in self.pairs.items():
            order = [axis.var for axis in axes]
            if a in order and b in order and (any_order or order.index(b) == order.index(a) + 1):
                joined = Axis(self.joined[b], ZERO, mul(*self.sizes))
                axes = tuple(joined if x.var is b else x for x in axes if x.var is not a)
        return axes
