"""Fitting a variant to some calls. The entry of the kernel sends the others elsewhere."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from npugen.ir.arith.algebra import SMALL, ZERO, call, replace_in
from npugen.ir.expr import OUTER_SIZE, Expr, Kind, Read, Var, integer, rewriter, substitute
from npugen.ir.program import Stage, map_stage
from npugen.loops.layout import stride
from npugen.loops.plan import Plan, all_axes, map_program
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import (
    Fixed,
    Illegal,
    Level,
    require,
    require_within,
    transformation,
)


@transformation(Level.SIZES)
def specialize(plan: Plan, size: Fixed, value: int) -> Plan:
    is_size = size in plan.program.symbols
    require(is_size or (isinstance(size, Var) and size.kind is Kind.SMALL), "a size or an integer")
    require_within("value", value, *((1, 1 << 31) if is_size else (-SMALL, SMALL)))
    values: dict[Any, Expr] = {size: integer(value)}
    program = map_program(plan.program, lambda expr: replace_in(expr, values))
    # Reads that a fixed value makes needless must still be checked.
    stages = (map_stage(x, lambda expr: substitute(expr, values)) for x in plan.program.stages)
    return replace(plan, program=program).with_stages(stages).assuming([call("eq", size, value)])


@transformation(Level.SIZES)
def assume_dense(plan: Plan) -> Plan:
    """No broadcast input is stretched along its last axis."""
    return replace(plan, stretches=False)


@transformation(Level.SIZES)
def assume_broadcast(plan: Plan, name: str, axis: int) -> Plan:
    """`b[i, j]` becomes `b[i, 0]`, so that work on it can leave the loop over `j`."""
    tensor = plan.program.tensors.get(name)
    if tensor is None or not tensor.broadcast:
        raise Illegal("an input with `broadcast: true`")
    require_within("axis", axis, (tensor.shape[:1] == (OUTER_SIZE,)) - len(tensor.shape), -1)
    axis += len(tensor.shape)
    size, position = tensor.shape[axis], [x.axis for x in tensor.stored_axes].index(axis)

    def pinned(stage: Stage) -> Stage:
        # Any other subscript may be out of range, and must stay to be checked.
        whole = {x.var for x in all_axes(stage).values() if (x.start, x.stop) == (ZERO, size)}

        def rule(node: Expr) -> Expr:
            if isinstance(node, Read) and node.tensor == name and node.subscripts[axis] in whole:
                before, after = node.subscripts[:axis], node.subscripts[axis + 1 :]
                return node.with_operands((*before, ZERO, *after))
            return node

        return map_stage(stage, rewriter(rule))

    is_uniform = call("or", call("eq", stride(tensor, position), 0), call("eq", size, 1))
    return plan.with_stages(map(pinned, plan.program.stages)).assuming([is_uniform])


@transformation(Level.VECTORS)
def assume(plan: Plan, condition: Fixed) -> Plan:
    require(condition.dtype is DType.BOOL, "a condition")
    return plan.assuming([condition])


@transformation(Level.TILING)
def prefer(plan: Plan, condition: Fixed) -> Plan:
    """Where the condition holds, the variant is taken whatever the others are thought to cost."""
    require(condition.dtype is DType.BOOL, "a condition")
    return replace(plan, wanted=condition)
