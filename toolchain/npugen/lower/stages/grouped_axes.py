"""Running groups and their channels as one last axis, so that `channels` finds their reductions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from npugen.ir.arith.algebra import ONE, ZERO, add, call, constant, mul, product
from npugen.ir.expr import FALSE, Axis, Component, Expr, Read, Var, rewriter, substitute, walk
from npugen.ir.program import Result, Role, Stage
from npugen.loops.layout import stride
from npugen.loops.nest import fresh
from npugen.loops.plan import (
    CheckStage,
    Plan,
    accesses_of,
    all_axes,
    is_rectangular,
    map_stage,
    stage_nodes,
)
from npugen.lower.stages.channels import is_reordered_freely
from npugen.runtime.formats import Format

# Each channel gets a state in memory, which must be worth filling.
_MOST_CHANNELS, _STEPS_A_CHANNEL = 64, 4

# The numbers of groups, and of channels in each.
_Sizes = tuple[Expr, ...]


def join_grouped_axes(plan: Plan) -> Plan:
    return next(_attempts(plan), plan) if plan.joins_groups else plan


def _attempts(plan: Plan) -> Iterator[Plan]:
    stages = plan.program.stages
    if plan.program.schedule or any(isinstance(x, CheckStage) for x in stages):
        return
    for sizes, steps in chain.from_iterable(map(_reduced_groups, stages)):
        is_long = call("ge", steps, mul(sizes[1], _STEPS_A_CHANNEL))
        pays = call("and", call("le", sizes[1], _MOST_CHANNELS), is_long)
        if pays is not FALSE and (joined := _joined(plan, sizes)):
            yield joined.assuming([pays])


def has_grouped_axes(plan: Plan) -> bool:
    """For a plan that has come as far as this pass."""
    return any(_attempts(plan))


def _reduced_groups(stage: Stage) -> Iterator[tuple[_Sizes, Expr]]:
    """Where a reduction takes a group's channels at each of so many steps along other axes."""
    own = {axis.var: axis.stop for axis in stage.axes}
    wholes = (x.reduction for x in stage_nodes(stage) if isinstance(x, Component))
    for whole in filter(is_reordered_freely, wholes):
        inner = {axis.var: axis.stop for axis in whole.axes}
        for read in (x for x in walk(whole.values) if isinstance(x, Read)):
            match read.subscripts:
                case (*_, Var() as group, Var() as member) if group in own and member in inner:
                    steps = product(stop for var, stop in inner.items() if var is not member)
                    if {*own, *inner} == set(read.subscripts) and not constant(steps):
                        yield (own[group], inner[member]), steps


def _joined(plan: Plan, sizes: _Sizes) -> Plan | None:
    tensors = [x for x in plan.program.tensors.values() if x.shape[-2:] == sizes]
    if not tensors or any(x.format is not Format.ND for x in tensors):
        return None
    names = {tensor.name for tensor in tensors}
    if not all(_takes_whole_groups(stage, names, sizes) for stage in plan.program.stages):
        return None
    stages = [_with_channels(stage, names, sizes) for stage in plan.program.stages]
    reshaped = [replace(x, shape=(*x.shape[:-2], ONE, mul(*sizes))) for x in tensors]
    arguments = ((x, len(x.shape) - 1) for x in tensors if x.role is not Role.LOCAL)
    return plan.with_stages(stages, reshaped).assuming(
        call("eq", stride(x, last - 1), mul(sizes[1], stride(x, last))) for x, last in arguments
    )


def _takes_whole_groups(stage: Stage, names: set[str], sizes: _Sizes) -> bool:
    """Whether plain indices address those tensors, and the one within a group does no more."""
    stops: dict[Expr, Expr] = {x.var: x.stop for x in all_axes(stage).values() if is_rectangular(x)}
    joined = [x for x in accesses_of(stage) if x.tensor in names]
    pairs = {x.subscripts[-2:] for x in joined}
    if any(a is b or (stops.get(a), stops.get(b)) != sizes for a, b in pairs):
        return False
    if len({x.subscripts[-2:] if x.tensor in names else () for x in stage.results}) > 1:
        return False
    blind = {x: x.with_operands(x.subscripts[:-1]) for x in joined if isinstance(x, Read)}
    used = set(walk(substitute(result.value, blind) for result in stage.results))
    return used.isdisjoint(member for _, member in pairs)


def _with_channels(stage: Stage, names: set[str], sizes: _Sizes) -> Stage:
    channel = Axis(fresh("channel"), ZERO, mul(*sizes))
    first = stage.results[0]
    own = first.subscripts[-2:] if first.tensor in names else ()

    def subscripts(access: Read | Result) -> tuple[Expr, ...]:
        if access.tensor not in names:
            return access.subscripts
        *others, group, member = access.subscripts
        place = channel.var if (group, member) == own else add(mul(group, sizes[1]), member)
        return *others, ZERO, place

    def rule(node: Expr) -> Expr:
        return replace(node, subscripts=subscripts(node)) if isinstance(node, Read) else node

    results = tuple(replace(x, subscripts=subscripts(x)) for x in stage.results)
    stage = map_stage(replace(stage, results=results), rewriter(rule))
    if not own:
        return stage
    parts = (call(op, channel.var, sizes[1]) for op in ("floordiv", "mod"))
    apart = dict(zip(own, parts, strict=True))
    axes = (*(axis for axis in stage.axes if axis.var not in own), channel)
    return map_stage(replace(stage, axes=axes), lambda expr: substitute(expr, apart))
