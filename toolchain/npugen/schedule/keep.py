"""Doing the work on weights once: its results stay in the caller's store for later calls."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import is_call_wide
from npugen.ir.expr import OUTER_SIZE, TRUE, Kind, Var, walk
from npugen.ir.program import Program, Role, Stage, tensors_read, written
from npugen.loops.arguments import STORE_IS_NEW, AttrValue, Constancy
from npugen.loops.plan import Packing, Plan
from npugen.runtime.dtypes import DType
from npugen.schedule.inline import is_local
from npugen.schedule.transformation import Level, require, transformation


def sources(program: Program, name: str) -> set[str]:
    """The inputs that a tensor is computed from, or itself if it is one."""
    names = {name}
    for stage in reversed(program.stages):
        names.update(tensors_read(stage) if names.intersection(written(stage)) else ())
    return names.intersection(x.name for x in program.with_role(Role.INPUT))


@transformation(Level.STAGES)
def keep(plan: Plan, stage: Stage) -> Plan:
    """The variant then serves only calls in which the inputs behind `stage` are constant."""
    program = plan.program
    is_plain = type(stage) in (Stage, Packing) and (stage.turns, stage.when) == ((), TRUE)
    is_open = is_local(plan, stage) and not (plan.mutable(written(stage)) or program.schedule)
    require(is_plain and is_open, "a plain assignment to a local, and no stage directives")
    earlier = (x for x in program.stages if not tensors_read(stage).isdisjoint(written(x)))
    require(all(x.when is STORE_IS_NEW for x in earlier), "operands that are inputs, or are kept")
    inputs = [program.tensors[x] for x in sorted(sources(program, written(stage)[0]))]
    # Any other size may differ from call to call.
    known = {size for x in inputs if not (x.broadcast or x.is_batched) for size in x.shape}
    shapes = (size for name in written(stage) for size in program.tensors[name].shape)
    used = (x for x in walk([*stage.exprs, *shapes]) if isinstance(x, Var) and is_call_wide(x))
    is_settled = all(isinstance(x, AttrValue) or x in known for x in used)
    is_whole = all(not x.broadcast and x.shape[:1] != (OUTER_SIZE,) for x in inputs)
    require(inputs and is_settled and is_whole, "sizes that its own inputs give")
    facts = (Constancy(DType.BOOL, f"{x.name}_constant", Kind.ATTR, tensor=x.name) for x in inputs)
    return plan.replacing_stage(stage, replace(stage, when=STORE_IS_NEW)).assuming(facts)
