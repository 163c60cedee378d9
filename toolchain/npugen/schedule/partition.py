"""Index-set splitting: a loop is cut where a choice changes, so no lane computes both sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    add,
    call,
    constant,
    is_fixed,
    is_tame,
    replace_in,
    select,
    slack,
    sub,
)
from npugen.ir.arith.polynomial import slope
from npugen.ir.arith.prover import proves
from npugen.ir.expr import FALSE, TRUE, Call, Const, Expr, Var, substitute
from npugen.loops.blocks import copy_of, loops, map_exprs, rename
from npugen.loops.nest import Loop
from npugen.loops.plan import Plan
from npugen.schedule.split import PLAIN_MAP, is_plain_map
from npugen.schedule.transformation import Illegal, Level, require, transformation

KINKS = ("abs", "min", "max", "mod")


@transformation(Level.ITERATIONS)
def partition(plan: Plan, loop: Loop, choice: Expr) -> Plan:
    """`choice` is a `select`, or a part of a subscript that reflects, clamps or wraps."""
    require(is_plain_map(loop), PLAIN_MAP)
    match spelled := _as_select(choice, loop, plan.facts):
        case Call(op="select", args=(condition, _, _)):
            first, edge = _edge(condition, loop, plan.facts)
        case _:
            raise Illegal("a choice, or a subscript of a few straight pieces")
    body = map_exprs(loop.body, partial(substitute, values={choice: spelled}))
    return plan.replacing(loop, *_zipped(_split(replace(loop, body=body), condition, first, edge)))


def _edge(condition: Expr, loop: Loop, facts: Sequence[Expr]) -> tuple[Const, Expr]:
    """The condition's value at first, and the iteration from which it has the other."""
    if is_fixed(condition):
        return TRUE, select(condition, loop.stop, 0)
    margin = slack(condition)
    step = margin and constant(slope(margin.expr(), loop.var) or ZERO)
    if not margin or step not in (1, -1):
        raise Illegal("a condition that compares the counter with a size")
    rest = margin.split(loop.var)[1].expr()
    edge = add(rest, 1) if step == -1 else sub(0, rest)
    require(is_fixed(edge), "a condition that compares the counter with a size")
    if not proves(facts, call("ge", edge, 0)):
        edge = call("max", edge, 0)
    if not proves(facts, call("le", edge, loop.stop)):
        edge = call("min", edge, loop.stop)
    return TRUE if step == -1 else FALSE, edge


def _zipped(pieces: list[Loop]) -> list[Loop]:
    """Innermost halves of one length often load the same elements, so they share a loop."""
    if len(pieces) != 2 or pieces[0].stop is not pieces[1].stop or any(loops(pieces[0].body)):
        return pieces
    first, second = pieces
    return [replace(first, body=first.body + rename(second.body, {second.var: first.var}))]


def _split(loop: Loop, condition: Expr, first: Const, edge: Expr) -> list[Loop]:
    """`condition` is `first` below `edge`, and its opposite from there on."""
    pieces = []
    for holds, start, stop in ((first is TRUE, ZERO, edge), (first is FALSE, edge, loop.stop)):
        known = {
            condition: TRUE if holds else FALSE,
            call("not", condition): FALSE if holds else TRUE,
        }
        body = map_exprs(loop.body, partial(replace_in, values=known))
        # A choice for the whole call leaves one piece empty, so the other needs no shift.
        shift: dict[Var, Expr] = {
            loop.var: add(loop.var, start if loop.var in condition.free else 0)
        }
        piece = replace(loop, stop=sub(stop, start), body=rename(body, shift))
        pieces += [x for x in copy_of((piece,), {}) if isinstance(x, Loop)]
    return pieces


def _as_select(kink: Expr, loop: Loop, facts: Sequence[Expr]) -> Expr:
    """The kink as a `select`, if it has only a few straight pieces."""
    if not (isinstance(kink, Call) and kink.op in KINKS and all(map(is_tame, kink.args))):
        return kink
    moving, *others = kink.args
    if kink.op in ("min", "max"):
        return select(call("le" if kink.op == "min" else "ge", *kink.args), *kink.args)
    if kink.op == "abs":
        return select(call("ge", moving, 0), moving, sub(0, moving))
    (size,) = others
    if slope(moving, loop.var) is not ONE or not is_fixed(size) or constant(size):
        return kink
    index = add(loop.var, call("mod", sub(moving, loop.var), size))
    if proves(facts, call("and", call("le", loop.stop, size), call("ge", size, 1))):
        return select(call("lt", index, size), index, sub(index, size))
    return kink
