"""Making stages of the values that loops would otherwise compute again and again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import is_fixed
from npugen.ir.costs import cycles_of
from npugen.ir.expr import (
    Axis,
    Call,
    Component,
    Const,
    Expr,
    Read,
    Reduction,
    Var,
    substitute,
    walk,
)
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.loops.plan import Plan, all_axes, is_rectangular, map_stage, reads, unused_name
from npugen.lower.stages.inline import is_indexing
from npugen.lower.stages.prepare import with_fresh_indices
from npugen.runtime.formats import Format


def lift_invariants(plan: Plan) -> Plan:
    """A reduction or slow function that some loop around it would repeat becomes a stage."""
    lifter = _Lifter(plan)
    for stage in plan.program.stages:
        lifter.add(stage)
    return plan.with_stages(lifter.stages, lifter.tensors.values())


class _Lifter:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.lanes = plan, plan.target.lanes
        self.tensors = dict(plan.program.tensors)
        self.stages: list[Stage] = []
        self.lifted: dict[Expr | Reduction, list[Read]] = {}
        self.done: dict[tuple[Expr, tuple[Axis, ...]], Expr] = {}

    def add(self, stage: Stage) -> None:
        if not self.plan.program.schedule:
            stage = self._unpacked(stage)
            axes = self._as_stored(stage)
            results = (replace(r, value=self._visit(r.value, axes)) for r in stage.results)
            stage = replace(stage, results=tuple(results))
        self.stages.append(stage)

    def _as_stored(self, stage: Stage) -> tuple[Axis, ...]:
        """The stage's axes in the order of its first result in memory, as the loops will be."""
        result = stage.results[0]
        tensor = self.tensors.get(result.tensor)
        if tensor is None or not all(map(is_rectangular, stage.axes)):
            return stage.axes
        stored = enumerate(tensor.stored_axes)
        places = {result.subscripts[x.axis]: at for at, x in stored}
        is_placed = all(axis.var in places for axis in stage.axes)
        return tuple(sorted(stage.axes, key=lambda x: places[x.var])) if is_placed else stage.axes

    def _unpacked(self, stage: Stage) -> Stage:
        """Where each pair of two lists is visited, the inner list's fields get a row each."""
        found = reads(stage)
        if len(stage.axes) < 2 or len(all_axes(stage)) > len(stage.axes):
            return stage
        *_, outer, inner = stage.axes
        if not is_rectangular(inner) or any({outer.var, inner.var} <= x.free for x in found):
            return stage
        fields = [x for x in found if _is_field(x, inner.var) and self._is_plain_input(x)]
        rows = {x: self._stage(x, x.tensor, [x], (inner,))[0] for x in fields}
        return map_stage(stage, lambda expr: substitute(expr, rows))

    def _is_plain_input(self, read: Read) -> bool:
        tensor = self.tensors[read.tensor]
        return tensor.role is Role.INPUT and tensor.format is Format.ND

    def _visit(self, node: Expr, axes: tuple[Axis, ...]) -> Expr:
        if (node, axes) not in self.done:
            self.done[node, axes] = self._lift(node, axes) or self._descend(node, axes)
        return self.done[node, axes]

    def _descend(self, node: Expr, axes: tuple[Axis, ...]) -> Expr:
        inner = axes + node.reduction.axes if isinstance(node, Component) else axes
        return node.with_operands(tuple(self._visit(operand, inner) for operand in node.operands))

    def _lift(self, node: Expr, axes: tuple[Axis, ...]) -> Expr | None:
        used = tuple(axis for axis in axes if axis.var in node.free)
        if len(used) == len(axes) or not all(map(is_rectangular, used)):
            return None
        if isinstance(node, Component):
            states = enumerate(node.reduction.reducer.left)
            values = [Component(var.dtype, node.reduction, at) for at, var in states]
            return self._stage(node.reduction, node.reduction.reducer.name, values, used)[
                node.position
            ]
        if isinstance(node, Read) and used and _is_by_group(node, used[-1].var, self.lanes):
            return self._stage(node, node.tensor, [node], used)[0]
        # What depends only on the outer loops is hoisted later, with no buffer.
        if isinstance(node, Call) and used != axes[: len(used)] and _is_costly(node):
            return self._stage(node, node.op, [node], used)[0]
        return None

    def _stage(
        self, key: Expr | Reduction, name: str, values: Sequence[Expr], axes: tuple[Axis, ...]
    ) -> list[Read]:
        if key not in self.lifted:
            place, results = tuple(axis.var for axis in axes), []
            for value in values:
                shape = tuple(axis.stop for axis in axes)
                tensor = Tensor(unused_name(name, self.tensors), Role.LOCAL, value.dtype, shape)
                self.tensors[tensor.name] = tensor
                results.append(Result(tensor.name, place, value))
            self.add(with_fresh_indices(Stage(axes, tuple(results))))
            self.lifted[key] = [Read(r.value.dtype, r.tensor, place) for r in results]
        return self.lifted[key]


def _is_field(read: Read, record: Var) -> bool:
    match read.subscripts:
        case (index, Const()):
            return index is record
    return False


def _is_by_group(read: Read, index: Var, lanes: int) -> bool:
    """Whether its last subscript divides `index` by a size, which makes vectors gather."""
    match read.subscripts:
        case (*_, Call(op="floordiv", args=(dividend, size))):
            is_whole = isinstance(size, Const) and size.value % lanes == 0
            return dividend is index and is_fixed(size) and not is_whole
    return False


def _is_costly(value: Expr) -> bool:
    work = (node for node in walk([value]) if not is_indexing(node))
    return value.dtype.is_float and sum(map(cycles_of, work)) > 2
