"""Giving every index its own variable, `...` its two axes, and tuned plans their first facts."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import SMALL, ZERO, call, simplify
from npugen.ir.bits import move_bits
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    OUTER_INDEX,
    OUTER_SIZE,
    Axis,
    Const,
    Expr,
    Kind,
    Presence,
    Read,
    Var,
    rewriter,
    substitute,
    walk,
)
from npugen.ir.program import Program, Role, Stage, is_callers_own, map_stage, stage_nodes
from npugen.loops.arguments import AttrValue, Extent
from npugen.loops.plan import Plan, map_program
from npugen.passes.substitution import with_fresh_indices
from npugen.runtime.dtypes import DType


def prepare(plan: Plan) -> Plan:
    program = _with_two_batch_axes(_with_extents(move_bits(plan.program)))
    program = _with_attr_values(program, plan.tuned)
    if plan.redoes_folds:
        program = replace(program, schedule=())
    program = replace(program, stages=tuple(map(with_fresh_indices, program.stages)))
    # Simplifying may drop a read, as in `0 * x[i + 1]`, so the stages wait until they are checked.
    plan = replace(plan, program=replace(map_program(program, simplify), stages=program.stages))
    if not plan.tuned:
        return plan
    shapes = [size for tensor in program.tensors.values() for size in tensor.shape]
    used = [*walk(shapes), *(node for stage in program.stages for node in stage_nodes(stage))]
    variables = dict.fromkeys(node for node in used if isinstance(node, Var))
    return plan.assuming(
        [call("ge", var, 1) for var in variables if var.kind is Kind.SIZE]
        + [call("le", -SMALL, var) for var in variables if var.kind is Kind.SMALL]
        + [call("le", var, SMALL) for var in variables if var.kind is Kind.SMALL]
    )


def _with_extents(program: Program) -> Program:
    """Takes the caller's word for the sizes that it alone works out, and proves nothing by them."""
    extents = {
        size: Extent(DType.INT64, f"{x.name}_size{stored.axis}", Kind.SIZE, 0, x.name, axis)
        for x in program.arguments
        for axis, stored in enumerate(x.stored_axes, -len(x.stored_axes))
        if stored.part == "whole" and is_callers_own(size := x.shape[stored.axis])
    }
    program = map_program(program, lambda expr: substitute(expr, extents))
    requires = (x for x in program.requires if not is_callers_own(x.condition))
    return replace(program, requires=tuple(requires))


def _with_two_batch_axes(program: Program) -> Program:
    def subscripts(old: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return (OUTER_INDEX, *old) if old[:1] == (BATCH_INDEX,) else old

    def rule(node: Expr) -> Expr:
        return node.with_operands(subscripts(node.operands)) if isinstance(node, Read) else node

    def split(stage: Stage) -> Stage:
        stage = map_stage(stage, rewriter(rule))
        if all(axis.var is not BATCH_INDEX for axis in stage.axes):
            return stage
        results = (replace(r, subscripts=subscripts(r.subscripts)) for r in stage.results)
        axes = (Axis(OUTER_INDEX, ZERO, OUTER_SIZE), *stage.axes)
        return replace(stage, axes=axes, results=tuple(results))

    tensors = {
        name: replace(t, shape=(OUTER_SIZE, *t.shape)) if t.shape[:1] == (BATCH_SIZE,) else t
        for name, t in program.tensors.items()
    }
    return replace(program, tensors=tensors, stages=tuple(map(split, program.stages)))


def _with_attr_values(program: Program, small: bool) -> Program:
    def value(attr: str, position: int, name: str, dtype: DType) -> Expr:
        kind = Kind.SMALL if small and dtype is DType.INT64 else Kind.ATTR
        return AttrValue(dtype, name, kind, attr=attr, position=position)

    def rule(node: Expr) -> Expr:
        match node:
            case Var(kind=Kind.ATTR, name=name) if not isinstance(node, Presence):
                return value(name, 0, name, node.dtype)
            case Read(tensor=name, subscripts=(Const(value=at),)):
                tensor = program.tensors[name]
                length = tensor.shape[0]
                known = isinstance(length, Const) and 0 <= at < length.value
                if known and tensor.role is Role.LIST_ATTR:
                    return value(name, int(at), f"{name}[{at}]", node.dtype)
        return node

    return map_program(program, rewriter(rule))
