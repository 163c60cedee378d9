"""Taking square roots in place of a power whose literal exponent is in quarters."""

from __future__ import annotations

import math
from dataclasses import replace

from npugen.ir.arith.algebra import call, select
from npugen.ir.expr import Call, Const, Expr, rewriter
from npugen.loops.plan import Plan, map_program


def use_roots(plan: Plan) -> Plan:
    return replace(plan, program=map_program(plan.program, rewriter(_by_roots)))


def _by_roots(node: Expr) -> Expr:
    match node:
        case Call(op="pow", args=(base, Const(value=float(exponent)))):
            pass
        case _:
            return node
    zero, one, infinity = (Const(node.dtype, value) for value in (0.0, 1.0, math.inf))
    # Unlike a root, a power ignores the sign of a zero or an infinity.
    x = select(call("eq", base, Const(node.dtype, -math.inf)), infinity, call("add", base, zero))
    half = call("sqrt", x)
    quarter = call("sqrt", half)
    fractions = {0.25: quarter, 0.5: half, 0.75: call("mul", half, quarter)}
    if -exponent in fractions:
        return call("div", one, fractions[-exponent])
    return call("mul", x, half) if exponent == 1.5 else fractions.get(exponent, node)
