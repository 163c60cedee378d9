"""Interchange for loops that run in order: an axis that no turn couples goes outside."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, call, ceildiv, mul
from npugen.ir.expr import TRUE, Var
from npugen.ir.program import Role
from npugen.loops.blocks import declared, outer_states, perfect_nest, rename, replaced
from npugen.loops.dependence import plain_axes
from npugen.loops.nest import Buffer, Loop, Order, Statement, Store, fresh
from npugen.loops.plan import Plan
from npugen.passes.nesting import MOST_FACTOR
from npugen.schedule.transformation import Level, require, require_within, transformation


@transformation(Level.NESTS)
def hoist_loop(plan: Plan, turns: Loop, inner: Loop, *, strip: int = 0) -> Plan:
    """Each other nest in `turns` gives up its like loop.

    With `strip`, only a loop over strips of that length moves.
    """
    require_within("strip", strip, 0, MOST_FACTOR)
    partners = partners_of(turns, inner)
    require(
        partners, "a loop inside each of whose iterations the turns touch only its own elements"
    )
    require(not (strip and inner.pinned), "a loop that no directive has marked")
    outer, limits = inner, {}
    if strip:
        outer = Loop(fresh(f"{inner.var.name}_strip"), ZERO, ceildiv(inner.stop, strip), ())
        start = mul(outer.var, strip)
        limits = {
            "start": start,
            "stop": call("min", add(start, strip), inner.stop),
        }
    body: list[Statement] = []
    for statement, own in zip(turns.body, partners, strict=True):
        if own is None:
            body.append(statement)
        elif strip:
            body += replaced((statement,), own, (replace(own, **limits),))  # type: ignore[arg-type]
        else:
            body += rename(replaced((statement,), own, own.body), {own.var: inner.var})
    return plan.replacing(turns, replace(outer, body=(replace(turns, body=tuple(body)),)))


def partners_of(turns: Loop, inner: Loop) -> list[Loop | None]:
    """For each statement of `turns`, its loop that goes with `inner`, or nothing if one has none.

    A scalar that no turn keeps needs no partner, and is computed again for each iteration.
    """
    nests = [perfect_nest(x) if isinstance(x, Loop) else [] for x in turns.body]
    is_plain = turns.order is Order.KEPT and turns.when is TRUE and not outer_states(turns.body)
    if not is_plain or not any(x is inner for nest in nests for x in nest):
        return []
    scalars: set[Var] = set()
    changed = {x for x in turns.changes if isinstance(x, Buffer)}.difference(declared(turns.body))
    # For each buffer, the axes that all the partners so far address plainly.
    axes: dict[Var, set[int]] = {}

    def takes(loop: Loop, nest: list[Loop]) -> bool:
        is_free = (loop.order, loop.when, loop.start, loop.stop) == (
            Order.FREE,
            TRUE,
            ZERO,
            inner.stop,
        )
        is_open = not nest[0].pinned or (loop is nest[0] and len(nests) == 1)
        if not (is_free and is_open and loop.control.isdisjoint(turns.changes)):
            return False
        found: dict[Var, set[int]] = {}
        for buffer in (changed & nest[0].mentions) - scalars:
            plain = plain_axes(nest[0].accesses, buffer, loop.var)
            found[buffer] = set.intersection(*plain, axes.get(buffer, plain[0]))
        axes.update(found if all(found.values()) else {})
        return all(found.values())

    partners: list[Loop | None] = []
    for statement, nest in zip(turns.body, nests, strict=True):
        if _is_scalar(statement) and changed & statement.mentions <= scalars | statement.changes:
            scalars |= statement.changes
            partners.append(None)
            continue
        likely = sorted(nest, key=lambda loop: loop.var.name != inner.var.name)
        options = [inner] if any(x is inner for x in nest) else likely
        if not (partner := next((loop for loop in options if takes(loop, nest)), None)):
            return []
        partners.append(partner)
    return partners


def _is_scalar(statement: Statement) -> bool:
    return (
        isinstance(statement, Store)
        and (statement.buffer.role, statement.buffer.shape) == (Role.LOCAL, ())
        and not statement.buffer.mutable
    )
