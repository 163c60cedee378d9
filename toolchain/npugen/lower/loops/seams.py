"""Spelling out a subscript that reflects, clamps or wraps as a choice, to cut its loop there."""

from __future__ import annotations

from collections.abc import Sequence

from npugen.ir.arith.algebra import ONE, add, call, constant, is_fixed, is_tame, select, sub
from npugen.ir.arith.polynomial import slope
from npugen.ir.arith.prover import proves
from npugen.ir.expr import Call, Expr, walk
from npugen.loops.blocks import loops, nodes
from npugen.loops.nest import Load, Loop

# The taps of a window each have seams of their own, and would make too many pieces.
_MOST_SEAMS = 2


def seams(loop: Loop) -> list[Call]:
    """The parts of an innermost loop's subscripts that turn round, stop or jump back as it runs."""
    subscripts = [s for x in nodes(loop.body) if isinstance(x, Load) for s in x.subscripts]
    found = [
        node
        for node in walk(subscripts)
        if isinstance(node, Call) and node.op in ("abs", "min", "max", "mod", "select")
        if loop.var in node.free and is_tame(node)
    ]
    return found if len(found) <= _MOST_SEAMS and not any(loops(loop.body)) else []


def as_choice(seam: Call, loop: Loop, facts: Sequence[Expr]) -> Expr:
    """The seam as a `select`, if it has only a few straight pieces."""
    moving, *others = seam.args
    if seam.op == "select" or not all(map(is_tame, seam.args)):
        return seam
    if seam.op in ("min", "max"):
        return select(call("le" if seam.op == "min" else "ge", *seam.args), *seam.args)
    if seam.op == "abs":
        return select(call("ge", moving, 0), moving, sub(0, moving))
    (size,) = others
    if slope(moving, loop.var) is not ONE or not is_fixed(size) or constant(size):
        return seam
    index = add(loop.var, call("mod", sub(moving, loop.var), size))
    if proves(facts, call("and", call("le", loop.stop, size), call("ge", size, 1))):
        return select(call("lt", index, size), index, sub(index, size))
    return seam
