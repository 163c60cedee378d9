"""Reading an input from a copy that is laid out for the reader."""

from __future__ import annotations

from npugen.ir.builder import copy_stage, unused_name
from npugen.ir.expr import Expr, Read, rewriter
from npugen.ir.program import Role, Tensor, map_stage, tensors_read
from npugen.loops.plan import CheckStage, Packing, Plan
from npugen.passes.substitution import with_fresh_indices
from npugen.schedule.transformation import Illegal, Level, require, require_within, transformation


@transformation(Level.STAGES)
def pack(plan: Plan, name: str, axis: int) -> Plan:
    """The copy has `axis` last, so that one subscript from data gives a whole vector along it."""
    source, stages = plan.program.tensors.get(name), list(plan.program.stages)
    if source is None or source.role is not Role.INPUT or source.broadcast:
        raise Illegal("an input that does not broadcast")
    require_within("axis", axis, 0, len(source.shape) - 2)
    readers = [x for x in stages if name in tensors_read(x) and not isinstance(x, CheckStage)]
    require(readers and not plan.program.schedule, "readers, and no stage directives")
    require(not any(x.turns for x in readers), "readers outside all loops that run in order")
    local = Tensor(
        unused_name(name, plan.program.tensors), Role.LOCAL, source.dtype.wide, source.shape
    )
    copy = with_fresh_indices(copy_stage(source, local))
    axes = (*copy.axes[:axis], *copy.axes[axis + 1 :], copy.axes[axis])

    def rule(node: Expr) -> Expr:
        is_moved = isinstance(node, Read) and node.tensor == name
        return Read(node.dtype, local.name, node.operands) if is_moved else node

    moved = [map_stage(x, rewriter(rule)) if x in readers else x for x in stages]
    moved.insert(stages.index(readers[0]), Packing(axes, copy.results))
    return plan.with_stages(moved, [local])
