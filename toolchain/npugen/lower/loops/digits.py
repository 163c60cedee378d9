"""With `j // K` or `j % K` in a subscript, the quotient and the remainder get a loop each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import add, call, constant, is_fixed, mul, replace_in
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.arith.prover import proves
from npugen.ir.expr import Call, Expr, Kind, Read, Var, substitute, walk
from npugen.ir.program import Program
from npugen.loops.blocks import loops, map_exprs, nodes
from npugen.loops.nest import Load, Loop, twin
from npugen.loops.plan import Plan, reads
from npugen.lower.loops.stage_loops import SHORT_AXIS


def factor_attributes(program: Program) -> list[Var]:
    """The attributes that divide a stage's last index, like the scale of an upsampling."""
    sizes = (
        size
        for stage in program.stages
        for axis in stage.axes[-1:]
        for size in _divisors(reads(stage), axis.var)
        if _exact_quotient(axis.stop, size) is not None
    )
    return list(dict.fromkeys(x for x in sizes if isinstance(x, Var) and x.kind is Kind.SMALL))


def by_digits(loop: Loop, plan: Plan) -> Loop:
    """An innermost loop whose lanes would each divide, as two loops where none does."""
    if any(loops(loop.body)):
        return loop
    loads = (x for x in nodes(loop.body) if isinstance(x, Load))
    sizes = (x for x in _divisors(loads, loop.var) if _is_awkward(x, plan))
    size = max(sizes, key=lambda x: (len(x.free), constant(x) or 0), default=None)
    if size is None or (count := _exact_quotient(loop.stop, size)) is None:
        return loop
    high, low = (twin(loop.var, name=f"{loop.var.name}_{part}") for part in ("high", "low"))
    digits = {call("floordiv", loop.var, size): high, call("mod", loop.var, size): low}
    body = map_exprs(loop.body, partial(substitute, values=digits))
    body = map_exprs(body, partial(replace_in, values={loop.var: add(mul(high, size), low)}))
    return replace(loop, var=high, stop=count, body=(replace(loop, var=low, stop=size, body=body),))


def _divisors(accesses: Iterable[Load | Read], index: Var) -> Iterator[Expr]:
    for node in walk(x for access in accesses for x in access.subscripts):
        match node:
            case Call(op="floordiv" | "mod", args=(a, size)) if a is index and is_fixed(size):
                yield size


def _is_awkward(size: Expr, plan: Plan) -> bool:
    """Phases serve a small constant, and no vector straddles a multiple of the lanes."""
    if (fixed := constant(size)) is not None:
        return fixed > SHORT_AXIS and fixed % plan.target.lanes != 0
    return proves(plan.facts, call("ge", size, 0))


def _exact_quotient(total: Expr, size: Expr) -> Expr | None:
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
