"""With `j // 2` or `j % 2` in a subscript, even and odd `j` become two fields of a record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, call, constant, is_tame, mul
from npugen.ir.arith.polynomial import polynomial, slope
from npugen.ir.expr import FALSE, TRUE, Call, Const, Expr, Var
from npugen.loops.blocks import copy_of, loops, nested, nodes, perfect_nest
from npugen.loops.nest import Load, Loop
from npugen.lower.loops.stage_loops import SHORT_AXIS


def by_phase(loop: Loop) -> tuple[Loop, Expr]:
    """The loop with a copy of its innermost body for each phase, and what that assumes."""
    *outer, last = perfect_nest(loop)
    period = _period(nodes(last.body), loop.var)
    if outer:
        # An outer loop gains only where its phases read the fields of the same records.
        fields = _period(_fields_picked(last), loop.var)
        period = period if fields > 1 and period <= SHORT_AXIS else fields
    divides = call("eq", call("mod", loop.stop, period), 0)
    if not 1 < period <= SHORT_AXIS or any(loops(last.body)) or divides is FALSE:
        return loop, TRUE
    indices = (add(mul(loop.var, period), phase) for phase in range(period))
    body = tuple(x for index in indices for x in copy_of(last.body, {loop.var: index}))
    body = nested([*outer[1:], last], body) if outer else body
    return replace(loop, stop=call("floordiv", loop.stop, period), body=body), divides


def _period(values: Iterable[Expr], index: Var) -> int:
    divisors = (
        int(node.args[1].value)
        for node in values
        if isinstance(node, Call) and node.op in ("floordiv", "mod")
        if isinstance(node.args[1], Const) and 1 < node.args[1].value <= SHORT_AXIS
        if is_tame(node.args[0]) and constant(slope(node.args[0], index) or ZERO)
    )
    return math.lcm(*divisors)


def _fields_picked(inner: Loop) -> Iterator[Expr]:
    """What is added to a subscript that `inner` takes through memory in steps of a record."""
    for load in (node for node in nodes(inner.body) if isinstance(node, Load) and node.subscripts):
        subscript = load.subscripts[load.buffer.stored_axes[-1].axis]
        if 1 < (constant(slope(subscript, inner.var) or ZERO) or 0) <= SHORT_AXIS:
            yield from (x for x in polynomial(subscript).atoms if inner.var not in x.free)
