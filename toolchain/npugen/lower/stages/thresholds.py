"""Where the last bit of a float can decide a result, so that it must be rounded as written."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.expr import Call, Cast, Component, Expr, Read, walk
from npugen.ir.program import Stage
from npugen.lower.integers.algebra import COMPARISONS
from npugen.lower.plan import stage_nodes

_STEPS = {"floor", "ceil", "round", "floordiv", "mod", *COMPARISONS}
_SMOOTH_REDUCERS = {"sum", "prod", "max", "min"}


def before_steps(stages: tuple[Stage, ...]) -> Iterator[Expr]:
    """The values that reach a rounding, a cast or a comparison, in their stage or a later one."""
    sensitive: set[str] = set()
    for stage in reversed(stages):
        roots = [result.value for result in stage.results if result.tensor in sensitive]
        stores = {result.value for result in stage.results}
        roots += [node for node in stage_nodes(stage) if _is_step(node, node in stores)]
        for node in walk(roots):
            if isinstance(node, Read):
                sensitive.add(node.tensor)
            yield node


def _is_step(node: Expr, stored: bool) -> bool:
    match node:
        case Call(op=op):
            return op in _STEPS
        case Cast(to=to):
            return not to.is_float or (to is not to.wide and not stored)
        case Component(reduction=reduction):
            return reduction.reducer.name not in _SMOOTH_REDUCERS
    return False
