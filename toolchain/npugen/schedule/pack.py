"""Reading an input from a copy that is laid out for the reader."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import add, call, ceildiv, mul, number, select
from npugen.ir.builder import Builder, copy_stage, index, unused_name
from npugen.ir.expr import OUTER_SIZE, Expr, Read, integer, rewriter
from npugen.ir.program import Role, Tensor, map_stage, tensors_read, written
from npugen.loops.contraction import contractions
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


@transformation(Level.STAGES)
def pack_panels(plan: Plan, name: str, axis: int) -> Plan:
    """The copy is cut along `axis` into the panels that micro-kernels read without packing them."""
    source, stages = plan.program.tensors.get(name), list(plan.program.stages)
    if source is None or source.role not in (Role.INPUT, Role.LOCAL) or source.mutable:
        raise Illegal("an input, or a local that is assigned once")
    require_within("axis", axis, int(source.shape[:1] == (OUTER_SIZE,)), len(source.shape) - 1)
    readers = [x for x in stages if name in tensors_read(x) and any(contractions(x))]
    is_open = readers and not plan.program.schedule and not any(x.turns for x in readers)
    require(is_open, "contractions that read it outside all loops, and no stage directives")
    width, size = plan.target.panel_lanes * 4 // source.dtype.wide.itemsize, source.shape[axis]
    order = [x.axis for x in source.stored_axes if x.part != "inner" and x.axis != axis]
    panels, lanes = index("panel", ceildiv(size, width)), index("lane", integer(width))
    others = {at: index(f"k{at}", source.shape[at]) for at in order}
    column = add(mul(panels.var, width), lanes.var)
    place = (others[at].var if at in others else column for at in range(len(source.shape)))
    value = Read(source.dtype.wide, name, tuple(place))
    builder, axes = Builder(plan.program), (panels, *others.values(), lanes)
    (element,) = builder.locals(
        axes, ("panels", select(call("lt", column, size), value, number(value.dtype, 0)))
    )

    def rule(node: Expr) -> Expr:
        if not (isinstance(node, Read) and node.tensor == name):
            return node
        digits = [call(op, node.subscripts[axis], width) for op in ("floordiv", "mod")]
        return element(digits[0], *(node.subscripts[at] for at in order), digits[1])

    moved = [map_stage(x, rewriter(rule)) if x in readers else x for x in stages]
    copy = Packing(axes, builder.stages[-1].results)
    moved.insert(stages.index(readers[0]), with_fresh_indices(copy))
    if source.dtype.is_float:
        # A wide copy of 16-bit floats would take twice as long to read.
        (made,) = written(copy)
        builder.tensors[made] = replace(builder.tensors[made], dtype=source.dtype)
    return plan.with_stages(moved, builder.tensors.values())
