"""Folding a reduction in parts that a stage of their own stores, and merging those."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from npugen.ir.expr import TRUE, Axis, Component, Expr, Read, Reduction
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.loops.nest import Monoid
from npugen.loops.plan import CheckStage, Plan, unused_name
from npugen.lower.stages.prepare import with_fresh_indices


@dataclass(frozen=True)
class Parts:
    """`part` is folded at each point of `axes`. A merge over `across` reads them at `place`."""

    part: Reduction
    axes: tuple[Axis, ...]
    across: Axis
    place: tuple[Expr, ...]


# Given a reduction and the axes of its stage, its parts, or None to leave it whole.
Cut = Callable[[Reduction, tuple[Axis, ...]], Parts | None]


def fold_in_parts(plan: Plan, cut: Cut) -> Plan:
    """Only the outermost reductions of a stage are cut."""
    cutter = _Cutter(dict(plan.program.tensors), cut)
    for stage in plan.program.stages:
        if not isinstance(stage, CheckStage):
            results = (replace(r, value=cutter.visit(r.value, stage)) for r in stage.results)
            stage = replace(stage, results=tuple(results))
        cutter.stages.append(stage)
    return plan.with_stages(cutter.stages, cutter.tensors.values())


class _Cutter:
    def __init__(self, tensors: dict[str, Tensor], cut: Cut) -> None:
        self.tensors, self.cut = tensors, cut
        self.stages: list[Stage] = []
        self.merges: dict[Reduction, Reduction] = {}
        self.done: dict[Expr, Expr] = {}

    def visit(self, node: Expr, stage: Stage) -> Expr:
        if node in self.done:
            return self.done[node]
        if isinstance(node, Component):
            if (whole := node.reduction) not in self.merges:
                parts = self.cut(whole, stage.axes)
                self.merges[whole] = whole if parts is None else self._merge(parts)
            self.done[node] = replace(node, reduction=self.merges[whole])
        else:
            self.done[node] = node.with_operands(tuple(self.visit(x, stage) for x in node.operands))
        return self.done[node]

    def _merge(self, parts: Parts) -> Reduction:
        """Adds the stage that folds each part, and returns the reduction that merges them."""
        monoid = parts.part.reducer
        assert isinstance(monoid, Monoid)
        own, shape = zip(*((axis.var, axis.stop) for axis in parts.axes), strict=True)
        results = []
        for at, var in enumerate(monoid.left):
            name = unused_name(f"partial_{var.name.rpartition('.')[2]}", self.tensors)
            self.tensors[name] = Tensor(name, Role.LOCAL, var.dtype, shape)
            results.append(Result(name, own, Component(var.dtype, parts.part, at)))
        self.stages.append(with_fresh_indices(Stage(parts.axes, tuple(results))))
        # There are few parts, so they are merged in order, which takes the least code.
        merger = replace(monoid, items=monoid.right, step=monoid.combine, commutative=False)
        partials = tuple(Read(x.value.dtype, x.tensor, parts.place) for x in results)
        return Reduction(merger, (parts.across,), TRUE, partials)
