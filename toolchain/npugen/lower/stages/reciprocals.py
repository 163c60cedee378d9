"""Multiplying in place of dividing by what does not change in the innermost loop."""

from __future__ import annotations

import math

import numpy as np

from npugen.ir.expr import Axis, Call, Cast, Component, Const, Expr, Kind, Read, Var, rewriter, walk
from npugen.ir.program import Result, Stage
from npugen.lower.integers.algebra import call, select
from npugen.lower.plan import Plan, depth_in, map_stage
from npugen.lower.stages.thresholds import before_steps


def use_reciprocals(plan: Plan) -> Plan:
    stages = plan.program.stages
    exact = {
        _identity(x.args[1]) for x in before_steps(stages) if isinstance(x, Call) and x.op == "div"
    }
    deepest = max((_loop_depth(s.axes, s.results) for s in stages), default=0)
    return plan.with_stages(_with_reciprocals(stage, exact, deepest) for stage in stages)


def _loop_depth(axes: tuple[Axis, ...], results: tuple[Result, ...]) -> int:
    return len(axes) + any(isinstance(node, Component) for node in walk(r.value for r in results))


def _with_reciprocals(stage: Stage, exact: set[object], deepest: int) -> Stage:
    """Only the deepest loops gain, so a mean such as `sum(...) / N` stays an exact quotient."""
    depth = depth_in(stage)

    def is_hot(x: Expr) -> bool:
        in_reduction = depth(x) >= len(stage.axes)
        is_mean = any(isinstance(node, Component) for node in walk([x]))
        return not is_mean and (in_reduction or 0 < len(stage.axes) >= deepest)

    def rule(node: Expr) -> Expr:
        match node:
            case Call(op="div", args=(x, Const(value=d))) if _has_reciprocal(d, node):
                inverse = Const(node.dtype, float(node.dtype.numpy.type(1 / d)))
                is_exact = abs(math.frexp(d)[0]) == 0.5
                if is_exact or (_identity(node.args[1]) not in exact and is_hot(x)):
                    return call("mul", x, inverse)
            case Call(op="div", args=(x, d)) if depth(x) > depth(d) and not isinstance(d, Const):
                if _identity(d) not in exact and is_hot(x):
                    return _scaled_quotient(x, d)
        return node

    return map_stage(stage, rewriter(rule))


def _has_reciprocal(divisor: float, like: Expr) -> bool:
    tiny = float(np.finfo(like.dtype.numpy).tiny)
    return tiny <= abs(divisor) <= 1 / tiny


def _scaled_quotient(x: Expr, divisor: Expr) -> Expr:
    """Near the ends of the range 1 / d overflows or loses bits, so both sides are scaled first."""
    tiny = float(np.finfo(x.dtype.numpy).tiny)
    one, low, high, up, down = (
        Const(x.dtype, value) for value in (1.0, tiny, 1 / tiny, 2.0**64, 2.0**-8)
    )
    if isinstance(divisor, Cast) and not divisor.value.dtype.is_float:
        return call("mul", x, call("div", one, divisor))
    is_tiny, is_huge = call("lt", call("abs", divisor), low), call("gt", call("abs", divisor), high)
    is_modest = call("usually", call("not", call("or", is_tiny, is_huge)))
    scale = select(is_modest, one, select(is_tiny, up, down))
    return call("mul", call("mul", x, scale), call("div", one, call("mul", divisor, scale)))


def _identity(divisor: Expr) -> object:
    """What a divisor is made of, whichever stage it stands in."""
    return frozenset(
        node.tensor if isinstance(node, Read) else node
        for node in walk([divisor])
        if isinstance(node, Read | Const) or (isinstance(node, Var) and node.kind is not Kind.INDEX)
    )
