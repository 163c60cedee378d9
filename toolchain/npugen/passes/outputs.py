"""Making an output in a local, and skipping what only the outputs that a call leaves out need."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from npugen.ir.arith.algebra import any_of, call
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.builder import copy_stage
from npugen.ir.expr import TRUE, Expr, Read, presence, rewriter
from npugen.ir.program import Role, Stage, Tensor, map_stage, tensors_read, written
from npugen.loops.plan import Plan
from npugen.passes.substitution import with_fresh_indices


def through_local(plan: Plan, name: str, when: Expr = TRUE) -> Plan:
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

    copy = replace(with_fresh_indices(copy_stage(local, output)), when=when)
    stages = [*map(moved, plan.program.stages), copy]
    return plan.with_stages(stages, [local, replace(output, mutable=False)])


def skip_unwanted(plan: Plan) -> Plan:
    outputs = plan.program.with_role(Role.OUTPUT)
    if not any(output.optional for output in outputs):
        return plan
    # For each tensor, the conditions of which any one makes it needed. Checks always are.
    needs: dict[str, set[Expr]] = defaultdict(set, {"": {TRUE}})
    for output in outputs:
        needs[output.name].add(presence(output.name) if output.optional else TRUE)
        plan = through_local(plan, output.name, presence(output.name)) if output.optional else plan

    def needed(stage: Stage) -> set[Expr]:
        return set().union(*(needs[name] for name in written(stage)))

    size = 0
    while size < (size := sum(map(len, needs.values()))):
        for stage in reversed(plan.program.stages):
            for name in tensors_read(stage):
                needs[name] |= needed(stage)
    return plan.with_stages(
        replace(x, when=call("and", any_of(sorted(needed(x), key=sort_key)), x.when))
        for x in plan.program.stages
    )
