"""Which inputs are copied, so that their gathers become loads of whole vectors."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.arith.algebra import has_data
from npugen.ir.expr import free_in
from npugen.ir.program import Program, Role, reads
from npugen.loops.plan import CheckStage, Plan
from npugen.schedule.pack import pack
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal


def pack_planes(plan: Plan, goal: Goal) -> Plan:
    for name, axis in dict(gathered_planes(plan.program) if goal.packed else ()).items():
        plan = attempt(pack, plan, name, axis)
    return plan


def gathered_planes(program: Program) -> Iterator[tuple[str, int]]:
    """For each read like `x[c, row[p], column[p]]`, the input and the axis of `c`."""
    for stage in (x for x in program.stages if not isinstance(x, CheckStage)):
        for read in reads(stage):
            tensor = program.tensors[read.tensor]
            if tensor.role is not Role.INPUT or not tensor.shape or not tensor.format.as_listed:
                continue
            picking = free_in(filter(has_data, read.subscripts))
            planes = {axis.var for axis in stage.axes if not axis.var.is_outer_batch} - picking
            if has_data(read.subscripts[-1]):
                yield from (
                    (tensor.name, at) for at, x in enumerate(read.subscripts) if x in planes
                )
