"""Finding the exponentials that cannot overflow, which take fewer steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations

from npugen.ir.arith.algebra import replace_in, simplify
from npugen.ir.expr import TRUE, Axis, Call, Component, Const, Expr, Read, Var, rewriter
from npugen.ir.program import Program, Stage
from npugen.loops.plan import Plan, all_axes, map_stage
from npugen.runtime.dtypes import DType


def use_decays(plan: Plan) -> Plan:
    """`decay(x)` is `exp(x)` for an `x` that is at most 0, or NaN."""

    def rewritten(stage: Stage) -> Stage:
        axes = all_axes(stage)

        def rule(node: Expr) -> Expr:
            match node:
                case Call(dtype=DType.FLOAT32, op="exp", args=(x,)):
                    if _sign(x) < 0 or _is_less_its_peak(x, axes, plan.program):
                        return replace(node, op="decay")
            return node

        return map_stage(stage, rewriter(rule))

    return plan.with_stages(map(rewritten, plan.program.stages))


def _sign(x: Expr) -> int:
    """1 if it is never below 0, -1 if it is never above, and 0 if that is not known."""
    match x:
        case Const(value=value):
            return (value > 0) - (value < 0)
        case Call(op="abs"):
            return 1
        case Call(op="neg", args=(a,)):
            return -_sign(a)
        case Call(op="mul", args=(a, b)):
            return 1 if a is b else _sign(a) * _sign(b)
    return 0


def _is_less_its_peak(x: Expr, axes: Mapping[Var, Axis], program: Program) -> bool:
    """Whether it is a term less a maximum that has that very term among its own."""
    if not (isinstance(x, Call) and x.op == "sub"):
        return False
    term, peak = x.args[0], _definition(x.args[1], program)
    if not isinstance(peak, Component):
        return False
    over = peak.reduction
    if over.reducer.name != "max" or over.when is not TRUE:
        return False
    for own in permutations((x for x in axes.values() if x.var in term.free), len(over.axes)):
        same = {theirs.var: ours.var for theirs, ours in zip(over.axes, own, strict=True)}
        is_inside = all(
            (theirs.start, theirs.stop) == (ours.start, ours.stop)
            for theirs, ours in zip(over.axes, own, strict=True)
        )
        if is_inside and replace_in(over.values[0], same) is simplify(term):
            return True
    return False


def _definition(value: Expr, program: Program) -> Expr:
    """The formula behind a read, if the tensor has just one and keeps it unrounded."""
    if not isinstance(value, Read) or program.tensors[value.tensor].dtype is not value.dtype:
        return value
    found = [(s, x) for s in program.stages for x in s.results if x.tensor == value.tensor]
    if len(found) != 1:
        return value
    ((stage, result),) = found
    indices = [axis.var for axis in stage.axes]
    if list(result.subscripts) != indices:
        return value
    return replace_in(result.value, dict(zip(indices, value.subscripts, strict=True)))
