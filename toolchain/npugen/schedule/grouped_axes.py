"""Running groups and their channels as one last axis, so that `rfactor` can take each channel."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ONE, ZERO, add, call, mul
from npugen.ir.expr import Axis, Expr, Read, rewriter, substitute, walk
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
)
from npugen.runtime.formats import Format
from npugen.schedule.transformation import Level, require, transformation

# The numbers of groups, and of channels in each.
_Sizes = tuple[Expr, ...]


@transformation(Level.STAGES)
def collapse_groups(plan: Plan, name: str) -> Plan:
    """Merges the last two axes of that tensor, and of all that end in the same sizes."""
    sizes = plan.program.tensors[name].shape[-2:] if name in plan.program.tensors else ()
    tensors = [x for x in plan.program.tensors.values() if x.shape[-2:] == sizes]
    require(len(sizes) == 2 and all(x.format is Format.ND for x in tensors), "two plain last axes")
    is_fixed_form = (
        isinstance(x, CheckStage) or plan.has_named_loops(x) for x in plan.program.stages
    )
    require(not any(is_fixed_form), "no read that is checked, and no directive on a stage's loops")
    names = {tensor.name for tensor in tensors}
    are_whole = (_takes_whole_groups(stage, names, sizes) for stage in plan.program.stages)
    require(all(are_whole), "stages that only address those tensors by the last index")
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
