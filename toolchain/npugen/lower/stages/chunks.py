"""Cutting a long reduction into pieces that threads can share.

The cuts depend on the sizes alone, so the thread count never changes a result.
"""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.expr import (
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Read,
    Reduction,
    Var,
    integer,
    rewriter,
)
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.lower.blocks import map_exprs
from npugen.lower.integers.algebra import ZERO, add, call, ceildiv, constant, mul, product
from npugen.lower.nest import Monoid, fresh
from npugen.lower.plan import CheckStage, Plan, is_rectangular, unused_name
from npugen.lower.stages.prepare import with_fresh_indices
from npugen.runtime.dtypes import DType

_LEAST_ELEMENTS = integer(1 << 14)
_MOST_CHUNKS = 256
_ALIGNMENT = 64


class Derived(Var):
    """A size that stands for `value`, which would clutter the loops and the proofs about them."""

    value: Expr = ZERO


def define_sizes(plan: Plan) -> Plan:
    rewrite = rewriter(lambda node: node.value if isinstance(node, Derived) else node)
    assumptions = tuple(map(rewrite, plan.assumptions))
    return replace(plan, body=map_exprs(plan.body, rewrite), assumptions=assumptions)


def cut_reductions(plan: Plan) -> Plan:
    if not plan.chunked:
        return plan
    cutter = _Cutter(dict(plan.program.tensors))
    for stage in plan.program.stages:
        if not isinstance(stage, CheckStage):
            results = (replace(r, value=cutter.visit(r.value, stage)) for r in stage.results)
            stage = replace(stage, results=tuple(results))
        cutter.stages.append(stage)
    return plan.with_stages(cutter.stages, cutter.tensors.values())


class _Cutter:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        self.stages: list[Stage] = []
        self.merges: dict[Reduction, Reduction] = {}
        self.done: dict[Expr, Expr] = {}

    def visit(self, node: Expr, stage: Stage) -> Expr:
        if node in self.done:
            return self.done[node]
        if isinstance(node, Component):
            if node.reduction not in self.merges:
                self.merges[node.reduction] = self._cut(node.reduction, stage.axes)
            self.done[node] = replace(node, reduction=self.merges[node.reduction])
        else:
            self.done[node] = node.with_operands(tuple(self.visit(x, stage) for x in node.operands))
        return self.done[node]

    def _cut(self, whole: Reduction, axes: tuple[Axis, ...]) -> Reduction:
        """Adds the stage that folds each piece, and returns the reduction that merges them."""
        monoid, (first, *others) = whole.reducer, whole.axes
        assert isinstance(monoid, Monoid)
        is_short = (constant(first.stop) or _ALIGNMENT) < _ALIGNMENT
        if not monoid.associative or is_short or not is_rectangular(first):
            return whole
        inner = call(
            "max", product(axis.stop for axis in (*axes, *others) if is_rectangular(axis)), 1
        )
        least = call("max", ceildiv(first.stop, _MOST_CHUNKS), ceildiv(_LEAST_ELEMENTS, inner))
        unit = 1 if others else _ALIGNMENT
        units = ceildiv(least, unit)
        length = mul(Derived(DType.INT64, "CHUNK", Kind.SIZE, value=units), unit)
        count = Derived(
            DType.INT64, "CHUNKS", Kind.SIZE, value=ceildiv(first.stop, mul(units, unit))
        )
        chunk = Axis(fresh("chunk"), ZERO, count)
        start = mul(chunk.var, length)
        part = Axis(first.var, start, call("min", add(start, length), first.stop))
        piece = replace(whole, axes=(part, *others))

        place = tuple(axis.var for axis in (chunk, *axes))
        shape = tuple(axis.stop for axis in (chunk, *axes))
        results = []
        for at, var in enumerate(monoid.left):
            name = unused_name(f"partial_{var.name.rpartition('.')[2]}", self.tensors)
            self.tensors[name] = Tensor(name, Role.LOCAL, var.dtype, shape)
            results.append(Result(name, place, Component(var.dtype, piece, at)))
        self.stages.append(with_fresh_indices(Stage((chunk, *axes), tuple(results))))
        # There are few pieces, so they are merged in order, which takes the least code.
        merger = replace(monoid, items=monoid.right, step=monoid.combine, commutative=False)
        partials = tuple(Read(result.value.dtype, result.tensor, place) for result in results)
        return Reduction(merger, (chunk,), TRUE, partials)
