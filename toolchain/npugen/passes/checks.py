"""Finding the reads that may be out of range, and making them raise.

This pass only reports. Memory is kept safe by `masks`, wherever the reads end up.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import (
    ZERO,
    all_of,
    any_of,
    call,
    is_fixed,
    is_tame,
    replace_in,
    select,
    simplify,
    sub,
)
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import slope
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.builder import unused_name
from npugen.ir.expr import TRUE, Axis, Call, Component, Expr, Kind, Read, rewriter, walk
from npugen.ir.program import Result, Role, Stage
from npugen.loops.nest import OUTER_SIZE
from npugen.loops.plan import CheckStage, Plan, map_stage, reads, written
from npugen.passes.masks import value_ranges
from npugen.passes.places import Place, evaluations
from npugen.passes.substitution import expander, with_fresh_indices


def check_reads(plan: Plan) -> Plan:
    """A read is proved safe, or assumed safe by a tuned plan, or given a stage that checks it."""
    checker = _Checker(plan)
    first: list[Stage] = []
    rest: list[Stage] = []
    computed = {name for stage in plan.program.stages for name in written(stage)}
    for stage in plan.program.stages:
        for check in map(with_fresh_indices, dict.fromkeys(checker.checks(stage))):
            # Checks that need only the inputs run before anything is written.
            (rest if any(read.tensor in computed for read in reads(check)) else first).append(check)
        rest.append(_with_guarded_ranges(map_stage(stage, simplify)))
    plan = plan.with_stages(first + rest).assuming(checker.assumed)
    return _with_private_producers(plan) if plan.program.schedule else plan


class _Checker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.assumed: list[Expr] = []
        self.expand = expander(plan.program)

    def checks(self, stage: Stage) -> Iterator[Stage]:
        found = (
            (node, place)
            for node, place in evaluations(stage, guards=True)
            if isinstance(node, Read)
        )
        for node, place in ((node, place.simplified()) for node, place in found):
            shape = self.plan.program.tensors[node.tensor].shape
            subscripts = map(simplify, node.subscripts)
            batch_axes = 2 if shape[:1] == (OUTER_SIZE,) else 0
            for position, (subscript, size) in enumerate(zip(subscripts, shape, strict=True)):
                if Axis(subscript, ZERO, size) in place.axes:  # type: ignore[arg-type]
                    continue
                axis = position - batch_axes
                where = f"axis {axis} of `{node.tensor}`{' after `...`' if batch_axes else ''}"
                yield from self._check(self.expand(subscript), size, place, where)

    def _check(self, subscript: Expr, size: Expr, place: Place, where: str) -> Iterator[Stage]:
        guards = [self.expand(guard) for guard in place.guards]
        ranges = [fact for axis in place.axes for fact in in_range(axis)]
        limits = value_ranges(subscript, lambda read: self.plan.program.tensors[read].dtype)
        known = (*self.plan.facts, *ranges, *guards, *limits)
        failures = []
        for upper in (False, True):
            goal = _within(subscript, size, upper)
            if proves(known, goal):
                continue
            worst = bound(subscript, place.axes, upper=upper) if not guards else None
            if (
                self.plan.tuned
                and worst is not None
                and is_fixed(worst, size)
                and _is_tight(subscript)
            ):
                self.assumed.append(_within(worst, size, upper))
            else:
                failures.append(goal)
        if failures:
            guard = all_of(guards)
            condition, axes = _at_the_ends(all_of(failures), subscript, guard, place.axes)
            condition = call("or", call("not", guard), condition)
            yield _check_stage(condition, axes, f"a subscript is out of range for {where}")


def _at_the_ends(
    condition: Expr, subscript: Expr, guard: Expr, axes: tuple[Axis, ...]
) -> tuple[Expr, tuple[Axis, ...]]:
    """A subscript that moves evenly along the innermost loop need be tried only at its ends."""
    if not axes or axes[-1].var in guard.free or axes[-1].var not in subscript.free:
        return condition, axes
    *outer, last = axes
    ends = last.start, sub(last.stop, 1)
    cannot_wrap = subscript is last.var or all(map(is_tame, (subscript, *ends)))
    if not cannot_wrap or slope(subscript, last.var) is None:
        return condition, axes
    holds = all_of(replace_in(condition, {last.var: end}) for end in ends)
    return call("or", call("le", last.stop, last.start), holds), tuple(outer)


def _is_tight(subscript: Expr) -> bool:
    """A choice is bounded by both its sides everywhere, which could rule out every valid call."""
    return not any(isinstance(node, Call) and node.op == "select" for node in walk([subscript]))


def _within(subscript: Expr, size: Expr, upper: bool) -> Expr:
    return call("lt", subscript, size) if upper else call("ge", subscript, 0)


def _check_stage(condition: Expr, axes: Sequence[Axis], message: str) -> Stage:
    """Loops only over what the condition depends on; an empty other axis excuses it."""
    needed, kept, excuses = set(condition.free), [], []
    for axis in reversed(axes):
        limits = axis.start.free | axis.stop.free
        if axis.var in needed or any(var.kind is Kind.INDEX for var in limits):
            needed |= limits
            kept.append(axis)
        else:
            excuses.append(call("le", axis.stop, axis.start))
    result = Result("", (), any_of([*excuses, condition]))
    return CheckStage(tuple(reversed(kept)), (result,), message=message)


def _with_guarded_ranges(stage: Stage) -> Stage:
    """Both sides of a condition are computed, so a range that it rules out must become empty."""
    wanted: dict[Axis, list[Expr]] = {}
    for node, place in evaluations(stage, guards=True):
        for axis in node.reduction.axes if isinstance(node, Component) else ():
            if not (is_tame(axis.start) and is_tame(axis.stop)):
                wanted.setdefault(axis, []).append(all_of(place.guards))
    guards = {axis.var: any_of(conditions) for axis, conditions in wanted.items()}

    def guarded(axis: Axis) -> Axis:
        guard = guards.get(axis.var, TRUE)
        if any(isinstance(node, Component) for node in walk([guard])):
            return axis
        return replace(axis, stop=select(guard, axis.stop, axis.start))

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Component):
            return node
        axes = tuple(map(guarded, node.reduction.axes))
        return replace(node, reduction=replace(node.reduction, axes=axes))

    return map_stage(stage, rewriter(rule)) if guards else stage


def _with_private_producers(plan: Plan) -> Plan:
    """Checks compute their own copies of the locals that they read, so no schedule affects them."""
    tensors = plan.program.tensors
    copies = {
        tensor.name: replace(tensor, name=unused_name(f"{tensor.name}.check", tensors))
        for tensor in plan.program.with_role(Role.LOCAL)
    }

    def rule(node: Expr) -> Expr:
        if isinstance(node, Read) and node.tensor in copies:
            return replace(node, tensor=copies[node.tensor].name)
        return node

    stages = []
    for stage in plan.program.stages:
        private = map_stage(stage, rewriter(rule))
        stages.append(private if isinstance(stage, CheckStage) else stage)
        results = tuple(
            replace(result, tensor=copies[result.tensor].name)
            for result in private.results
            if result.tensor in copies
        )
        if results:
            stages.append(with_fresh_indices(replace(private, results=results)))
    return plan.with_stages(stages, copies.values())
