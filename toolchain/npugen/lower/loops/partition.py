"""Cutting a loop where its body changes, so that no lane computes both sides of a choice."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.arith.algebra import (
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
from npugen.ir.costs import is_slow
from npugen.ir.expr import FALSE, TRUE, Call, Const, Expr, Var, substitute, walk
from npugen.loops.blocks import copy_of, loops, map_exprs, nodes, rename
from npugen.loops.nest import Block, Load, Loop, Order, Statement
from npugen.loops.plan import Plan
from npugen.lower.loops.digits import by_digits
from npugen.lower.loops.phases import by_phase
from npugen.lower.loops.seams import as_choice, seams

_MOST_PIECES = 8
_MOST_NODES = 1500


def partition_loops(plan: Plan) -> Plan:
    if not plan.tuned:
        return plan
    cutter = _Cutter(plan)
    body = tuple(piece for statement in plan.body for piece in cutter.cut(statement, _MOST_PIECES))
    return replace(plan, body=body).assuming(cutter.assumed)


class _Cutter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.assumed: list[Expr] = []

    def cut(self, statement: Statement, room: int) -> Iterator[Statement]:
        if isinstance(statement, Loop) and _is_plain(statement):
            pieces = _zipped(self._halves(statement)) if room > 1 else []
            for at, piece in enumerate(pieces):
                # A chain of choices goes on in its last piece.
                yield from self.cut(piece, room - 1 if at else room // 2)
            if pieces:
                return
            statement, divides = by_phase(statement)
            self.assumed.append(divides)
            statement = by_digits(statement, self.plan)
        yield statement.map_blocks(lambda body: self._block(body, room))

    def _block(self, block: Block, room: int) -> Block:
        return tuple(piece for statement in block for piece in self.cut(statement, room))

    def _halves(self, loop: Loop) -> list[Loop]:
        """The iterations before and after the first choice that is worth a loop for each side."""
        choices = {seam: as_choice(seam, loop, self.plan.facts) for seam in seams(loop)[:1]}
        loop = replace(loop, body=map_exprs(loop.body, partial(substitute, values=choices)))
        values = list(nodes(loop.body))
        for node in values if len(values) <= _MOST_NODES else ():
            if not (isinstance(node, Call) and node.op == "select"):
                continue
            condition, *sides = node.args
            if is_fixed(condition) and any(is_slow(x) and not is_fixed(x) for x in walk(sides)):
                return _split(loop, condition, TRUE, select(condition, loop.stop, 0))
            margin = slack(condition)
            step = margin and constant(slope(margin.expr(), loop.var) or ZERO)
            if margin and step in (1, -1) and (all(map(_loads, sides)) or node in choices.values()):
                rest = margin.split(loop.var)[1].expr()
                edge = add(rest, 1) if step == -1 else sub(0, rest)
                if is_fixed(edge):
                    first = TRUE if step == -1 else FALSE
                    return _split(loop, condition, first, self._clamped(edge, loop.stop))
        return []

    def _clamped(self, edge: Expr, stop: Expr) -> Expr:
        if not proves(self.plan.facts, call("ge", edge, 0)):
            edge = call("max", edge, 0)
        return edge if proves(self.plan.facts, call("le", edge, stop)) else call("min", edge, stop)


def _zipped(pieces: list[Loop]) -> list[Loop]:
    """Innermost halves of one length often load the same elements, so they share a loop."""
    if len(pieces) != 2 or pieces[0].stop is not pieces[1].stop or any(loops(pieces[0].body)):
        return pieces
    first, second = pieces
    return [replace(first, body=first.body + rename(second.body, {second.var: first.var}))]


def _is_plain(loop: Loop) -> bool:
    marked = loop.pinned or loop.order is not Order.FREE
    return not marked and loop.start is ZERO and is_fixed(loop.stop) and is_tame(loop.stop)


def _loads(expr: Expr) -> bool:
    return any(isinstance(node, Load) for node in walk([expr]))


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
