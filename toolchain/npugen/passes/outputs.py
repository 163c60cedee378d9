"""Making an output in a local, and skipping what only the outputs that a call leaves out need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from npugen.ir.arith.algebra import any_of, call
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.builder import copy_stage
from npugen.ir.expr import TRUE, Expr, Read, presence, rewriter
from npugen.ir.places import evaluations
from npugen.ir.program import Program, Role, Stage, Tensor, map_stage, tensors_read, written
from npugen.loops.plan import Plan
from npugen.passes.substitution import with_fresh_indices

# For each tensor, the conditions of which any one makes it needed.
_Needs = dict[str, set[Expr]]


def through_local(plan: Plan, name: str) -> Plan:
    """The stages make and read a local in place of the output, and a last one copies it."""
    output = plan.program.tensors[name]
    local = Tensor(
        f"local.{name}", Role.LOCAL, output.dtype.wide, output.shape, mutable=output.mutable
    )
    rewrite = rewriter(
        lambda x: replace(x, tensor=local.name) if isinstance(x, Read) and x.tensor == name else x
    )

    def moved(stage: Stage) -> Stage:
        results = (replace(x, tensor=local.name) if x.tensor == name else x for x in stage.results)
        return map_stage(replace(stage, results=tuple(results)), rewrite)

    when = presence(name) if output.optional else TRUE
    copy = replace(with_fresh_indices(copy_stage(local, output)), when=when)
    stages = [*map(moved, plan.program.stages), copy]
    return plan.with_stages(stages, [local, replace(output, mutable=False)])


def skip_unwanted(plan: Plan) -> Plan:
    """An output that is made step by step gets scratch memory where the call leaves it out."""
    optional = [x for x in plan.program.with_role(Role.OUTPUT) if x.optional]
    if not optional:
        return plan
    for output in optional:
        plan = plan if output.mutable else through_local(plan, output.name)
    needs = _needs(plan.program, _light_and_shared(plan.program))
    return plan.with_stages(
        replace(x, when=call("and", any_of(sorted(_needed(needs, x), key=sort_key)), x.when))
        for x in plan.program.stages
    )


def _needs(program: Program, always: Iterable[str] = ()) -> _Needs:
    """Checks, which write no tensor, are always needed."""
    needs: _Needs = defaultdict(set, {name: {TRUE} for name in ("", *always)})
    for output in program.with_role(Role.OUTPUT):
        needs[output.name].add(presence(output.name) if output.optional else TRUE)
    size = 0
    while size < (size := sum(map(len, needs.values()))):
        for stage in reversed(program.stages):
            for name in tensors_read(stage):
                needs[name] |= _needed(needs, stage)
    return needs


def _needed(needs: _Needs, stage: Stage) -> set[Expr]:
    return set().union(*(needs[name] for name in written(stage)))


def _light_and_shared(program: Program) -> set[str]:
    """The locals that loops make or several outputs need, and that rest on no contraction.

    They are made in any call, since stages under different conditions could not share loops.
    """
    heavy = {
        x for stage in program.stages if _has_contraction(program, stage) for x in written(stage)
    }
    size = 0
    while size < (size := len(heavy)):
        heavy.update(x for y in program.stages if heavy & tensors_read(y) for x in written(y))
    needs = _needs(program)
    looped = {name for stage in program.stages if stage.turns for name in written(stage)}
    names = (x.name for x in program.with_role(Role.LOCAL))
    return {x for x in names if len(needs[x]) > 1 or (needs[x] and x in looped)} - heavy


def _has_contraction(program: Program, stage: Stage) -> bool:
    """Whether it has more loops than any tensor that it touches has axes."""
    touched = program.tensors.keys() & {*written(stage), *tensors_read(stage)}
    rank = max((len(program.tensors[name].shape) for name in touched), default=0)
    turns = {turn.var for turn in stage.turns}
    return any(len({x.var for x in place.axes} - turns) > rank for _, place in evaluations(stage))
