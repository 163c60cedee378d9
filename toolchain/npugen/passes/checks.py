"""Finding the reads that may be out of range, and making them raise.

This pass only reports. Memory is kept safe by `masks`, wherever the reads end up.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    all_of,
    any_of,
    call,
    conjuncts,
    has_data,
    is_call_wide,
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
from npugen.ir.builder import count_of, unused_name
from npugen.ir.expr import (
    OUTER_SIZE,
    TRUE,
    Axis,
    Call,
    Component,
    Expr,
    Kind,
    Ranked,
    Read,
    free_in,
    rewriter,
    walk,
)
from npugen.ir.places import Place, evaluations
from npugen.ir.program import (
    Result,
    Role,
    Stage,
    Update,
    map_stage,
    own_name,
    tensors_in,
    tensors_read,
    written,
)
from npugen.loops.plan import CheckStage, Plan, insert_before, turns_needed
from npugen.passes.masks import value_ranges
from npugen.passes.substitution import expander, with_fresh_indices


def check_reads(plan: Plan) -> Plan:
    """A read is proved safe, or assumed safe by a tuned plan, or given a stage that checks it."""
    checker = _Checker(plan)
    first: list[Stage] = []
    rest = [_with_guarded_ranges(map_stage(x, simplify)) for x in plan.program.stages]
    computed = {name for stage in plan.program.stages for name in written(stage)}
    for stage, simplified in zip(plan.program.stages, list(rest), strict=True):
        for check in map(with_fresh_indices, _joined(checker.checks(stage), computed)):
            # Checks that need only the inputs run before anything is written.
            if computed.isdisjoint(tensors_read(check)):
                first.append(check)
            else:
                insert_before(
                    rest, simplified, replace(check, turns=simplified.turns[: len(check.turns)])
                )
    plan = plan.with_stages(first + rest).assuming(checker.assumed)
    return _with_private_producers(plan) if plan.program.schedule else plan


def _joined(checks: Iterable[CheckStage], computed: set[str]) -> Iterable[CheckStage]:
    """Those with the same loops share them, and with them what their subscripts have in common."""
    found: dict[object, CheckStage] = {}
    for check in dict.fromkeys(checks):
        key = check.axes, check.turns, computed.isdisjoint(tensors_read(check))
        if first := found.get(key):
            results, messages = first.results + check.results, first.messages + check.messages
            check = replace(check, results=results, messages=messages)
        found[key] = check
    return found.values()


class _Checker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.assumed: list[Expr] = []
        self.expand = expander(plan.program)

    def checks(self, stage: Stage) -> Iterator[CheckStage]:
        # An update's element is checked as a read of it would be.
        targets = (replace(x, value=x.element) for x in stage.results if isinstance(stage, Update))
        for node, place in evaluations(
            replace(stage, results=(*targets, *stage.results)), guards=True
        ):
            for subscript, size, where in self._subscripts(node):
                plain = place.simplified()
                if Axis(subscript, ZERO, size) not in plain.axes:  # type: ignore[arg-type]
                    yield from self._check(self.expand(subscript), size, plain, where, stage)

    def _subscripts(self, node: Expr) -> Iterator[tuple[Expr, Expr, str]]:
        """Each with its size, and the words for its axis."""
        if isinstance(node, Ranked):
            over = node.order.reduction
            yield (
                simplify(node.rank),
                simplify(count_of(over.axes, over.when)),
                "the ranks of a sort",
            )
        if isinstance(node, Read):
            shape = self.plan.program.tensors[node.tensor].shape
            batch_axes = 2 if shape[:1] == (OUTER_SIZE,) else 0
            name = f"`{own_name(node.tensor)}`{' after `...`' if batch_axes else ''}"
            for axis, (at, size) in enumerate(
                zip(node.subscripts, shape, strict=True), -batch_axes
            ):
                yield simplify(at), size, f"axis {axis} of {name}"

    def _check(
        self, subscript: Expr, size: Expr, place: Place, where: str, stage: Stage
    ) -> Iterator[CheckStage]:
        guards = [self.expand(guard) for guard in place.guards]
        ranges = [fact for axis in place.axes for fact in in_range(axis)]
        limits = value_ranges(subscript, lambda read: self.plan.program.tensors[read].dtype)
        known = (*self.plan.facts, *ranges, *guards, *limits)
        is_excused = any(_may_excuse(guard, subscript) for guard in guards)
        failures = []
        for upper in (False, True):
            goal = _within(subscript, size, upper)
            if proves(known, goal):
                continue
            worst = bound(subscript, place.axes, upper=upper) if not is_excused else None
            is_known = worst is not None and is_fixed(worst, size) and _is_tight(subscript)
            if self.plan.tuned and worst and is_known:
                self.assumed.append(_within(worst, size, upper))
            else:
                failures.append(goal)
        if not failures:
            return
        guard, tensors = all_of(guards), tensors_in(subscript, size, *guards, *ranges)
        depth = turns_needed(self.plan.program.stages, stage, tensors)
        condition, value, axes = _at_the_ends(
            all_of(failures), subscript, guard, place.axes[depth:]
        )
        message, sources = f"a subscript is out of range for {where}", self._sources(value)
        if has_data(value):
            message += ": it is {}" + f", from {' and '.join(sources)}" * bool(sources)
        values = call("or", call("not", guard), condition), value if has_data(value) else ZERO
        yield replace(_check_stage(values, axes), turns=stage.turns[:depth], messages=(message,))

    def _sources(self, value: Expr) -> list[str]:
        """The inputs that a value is computed from."""
        program, names = self.plan.program, tensors_in(value)
        size = 0
        while size < (size := len(names)):
            writers = (x for x in program.stages if not names.isdisjoint(written(x)))
            names = names.union(*map(tensors_read, writers))
        return [f"`{x.name}`" for x in program.with_role(Role.INPUT) if x.name in names]


def _at_the_ends(
    condition: Expr, subscript: Expr, guard: Expr, axes: tuple[Axis, ...]
) -> tuple[Expr, Expr, tuple[Axis, ...]]:
    """A subscript that moves evenly along the innermost loop need be tried only at its ends.

    Gives the condition, the subscript where it fails, and the axes that are left.
    """
    if not axes or axes[-1].var in guard.free or axes[-1].var not in subscript.free:
        return condition, subscript, axes
    *outer, last = axes
    ends = [{last.var: end} for end in (last.start, sub(last.stop, 1))]
    cannot_wrap = subscript is last.var or all(map(is_tame, (subscript, last.start, last.stop)))
    if not cannot_wrap or slope(subscript, last.var) is None:
        return condition, subscript, axes
    holds = [replace_in(condition, end) for end in ends]
    value = select(holds[0], *(replace_in(subscript, end) for end in ends[::-1]))
    return call("or", call("le", last.stop, last.start), all_of(holds)), value, tuple(outer)


def _may_excuse(guard: Expr, subscript: Expr) -> bool:
    """False of a guard on other indices alone, such as a convolution's padding for its channel."""
    indices = ({x for x in part.free if not is_call_wide(x)} for part in conjuncts(guard))
    return has_data(guard) or any(not own or own & subscript.free for own in indices)


def _is_tight(subscript: Expr) -> bool:
    """A choice is bounded by both its sides everywhere, which could rule out every valid call."""
    return not any(isinstance(node, Call) and node.op == "select" for node in walk([subscript]))


def _within(subscript: Expr, size: Expr, upper: bool) -> Expr:
    return call("lt", subscript, size) if upper else call("ge", subscript, 0)


def _check_stage(values: Sequence[Expr], axes: Sequence[Axis]) -> CheckStage:
    """Loops only over what the condition depends on; an empty other axis excuses it."""
    used = free_in(values)
    kept: list[Axis] = []
    excuses = []
    for axis in reversed(axes):
        is_plain = not any(var.kind is Kind.INDEX for var in axis.start.free | axis.stop.free)
        widest = _at_their_widest(kept, axis) if is_plain and axis.var not in used else None
        if widest is None:
            kept.insert(0, axis)
        else:
            kept = widest
            excuses.append(call("le", axis.stop, axis.start))
    results = (Result("", (), x) for x in (any_of([*excuses, values[0]]), *values[1:]))
    return CheckStage(tuple(kept), tuple(results))


def _at_their_widest(inner: list[Axis], outer: Axis) -> list[Axis] | None:
    """The axes without `outer`, if one of its turns covers all others, as for `range(t + 1)`."""
    moving = [x for x in inner if outer.var in x.start.free | x.stop.free]
    if not moving:
        return inner
    (axis, *others), var = moving, outer.var
    slopes = slope(axis.start, var), slope(axis.stop, var)
    end = {(ZERO, ONE): sub(outer.stop, 1), (ONE, ZERO): outer.start}.get(slopes)  # type: ignore[arg-type]
    if others or end is None or not is_tame(axis.stop if slopes[1] is ONE else axis.start):
        return None
    whole = Axis(axis.var, replace_in(axis.start, {var: end}), replace_in(axis.stop, {var: end}))
    return [whole if x is axis else x for x in inner]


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
        if not tensor.mutable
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
            # It goes first, as the stage's other results may be updates of what it reads.
            stages.insert(-1, with_fresh_indices(replace(private, results=results)))
    return plan.with_stages(stages, copies.values())
