"""Running a loop as two, over the quotient and the remainder of its counter."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    call,
    ceildiv,
    constant,
    is_fixed,
    is_tame,
    mul,
    replace_in,
    sub,
)
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.arith.prover import proves
from npugen.ir.expr import TRUE, Expr, substitute
from npugen.loops.blocks import map_exprs
from npugen.loops.nest import Loop, Order, twin
from npugen.loops.plan import Plan
from npugen.passes.nesting import MOST_FACTOR
from npugen.schedule.transformation import Fixed, Level, require, require_within, transformation

PLAIN_MAP = "a loop over independent elements, from 0 to a size"


def is_plain_map(loop: Loop) -> bool:
    return loop.order is Order.FREE and is_plain(loop)


def is_plain(loop: Loop) -> bool:
    is_open = not loop.pinned and loop.when is TRUE
    return is_open and loop.start is ZERO and is_fixed(loop.stop) and is_tame(loop.stop)


@transformation(Level.ITERATIONS)
def split(plan: Plan, loop: Loop, size: Fixed) -> Plan:
    """If `size` is no factor of the extent, it must be a number, and the last turn is short."""
    require(is_plain_map(loop), PLAIN_MAP)
    high, low = (twin(loop.var, name=f"{loop.var.name}_{part}") for part in ("high", "low"))
    is_natural = is_tame(size) and proves(plan.facts, call("ge", size, 0))
    count, stop = exact_quotient(loop.stop, size) if is_natural else None, size
    if count is None:
        require_within("size", constant(size) or 0, 1, MOST_FACTOR)
        count, stop = ceildiv(loop.stop, size), call("min", sub(loop.stop, mul(high, size)), size)
    digits = {call("floordiv", loop.var, size): high, call("mod", loop.var, size): low}
    body = map_exprs(loop.body, partial(substitute, values=digits))
    body = map_exprs(body, partial(replace_in, values={loop.var: add(mul(high, size), low)}))
    inner = replace(loop, var=low, stop=stop, body=body)
    return plan.replacing(loop, replace(loop, var=high, stop=count, body=(inner,)))


def exact_quotient(total: Expr, size: Expr) -> Expr | None:
    """If `size` is a product, and a factor of every term of `total`."""
    divisor, rest = polynomial(size), polynomial(total)
    if len(divisor.terms) != 1:
        return None
    ((atoms, factor),) = divisor.terms
    for atom in atoms:
        rest, remainder = rest.split(atom)
        if remainder.terms:
            return None
    divides = all(each % factor == 0 for _, each in rest.terms)
    return call("floordiv", rest.expr(), factor) if divides else None
