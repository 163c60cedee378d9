"""Ordering loops, and marking those whose iterations run side by side."""

from __future__ import annotations

import math
from dataclasses import replace

from npugen.ir.expr import OUTER_SIZE, TRUE, free_in
from npugen.loops.blocks import (
    loops,
    loops_around,
    nested,
    outer_states,
    perfect_nest,
    position,
    statements,
)
from npugen.loops.dependence import can_repeat
from npugen.loops.lanes import dependents
from npugen.loops.nest import Allocate, Assign, Loop, Mode, Order, Sort, Store
from npugen.loops.plan import Plan
from npugen.schedule.transformation import (
    Level,
    require,
    require_independent,
    require_within,
    transformation,
)

_MOST_COPIES = 16


@transformation(Level.VECTORS)
def reorder(plan: Plan, loop: Loop, inner: Loop) -> Plan:
    """Moves `loop` to just inside `inner`."""
    require_independent(loop, inner)
    nest = perfect_nest(loop)
    require(any(x is inner for x in nest[1:]), "an inner loop of one nest of independent loops")
    passed = nest[1 : position(tuple(nest), inner) + 1]
    is_open = (x.mode is Mode.SERIAL and x.when is TRUE and not x.pinned for x in (loop, *passed))
    require(all(is_open), "loops that no other directive has marked")
    return plan.replacing(loop, *nested([*passed, loop], inner.body))


@transformation(Level.VECTORS)
def vectorize(plan: Plan, loop: Loop, *, copies: int = 1, predicated: bool = False) -> Plan:
    """`copies` vectors at a time. A `predicated` loop masks every turn, and takes less code."""
    require_independent(loop)
    require(loop.mode is Mode.VECTOR or can_vectorize(loop), "a plain loop that may be reordered")
    others = (*loops_around(plan.body, loop), *loops(loop.body))
    is_alone = all(x.mode is not Mode.VECTOR for x in others)
    require(is_alone and not any(x.parallel for x in loops(loop.body)), "one vector loop to a nest")
    require_within("copies", copies, 1, _MOST_COPIES)
    return plan.replacing(
        loop, replace(loop, mode=Mode.VECTOR, copies=copies, predicated=predicated)
    )


def can_vectorize(loop: Loop) -> bool:
    is_plain = loop.mode is Mode.SERIAL and not loop.var.is_outer_batch
    return (
        is_plain and loop.order is not Order.KEPT and not (_calls_out(loop) or _walks_batch(loop))
    )


def _walks_batch(loop: Loop) -> bool:
    """The outer axes of `...` have no stride, so lanes cannot step through them."""
    batched = (x for x in loop.accesses if x.buffer.shape[:1] == (OUTER_SIZE,))
    places = free_in(x.subscripts[0] for x in batched)
    return bool(places) and not places.isdisjoint(dependents(loop.body, [loop.var]))


def _calls_out(loop: Loop) -> bool:
    """A sort and a product have lanes of their own."""
    has_product = any(x.mode is Mode.TENSOR for x in loops(loop.body))
    return has_product or any(isinstance(statement, Sort) for statement in loop.descendants)


@transformation(Level.VECTORS)
def unroll_and_jam(plan: Plan, loop: Loop, copies: int) -> Plan:
    """`copies` iterations share the loops inside. The last group repeats one to be full."""
    require(can_jam(loop), "a plain loop, whose inner loops are alike in each turn")
    outer = math.prod(x.copies for x in loops_around(plan.body, loop) if x.mode is Mode.JAM)
    require_within("copies", copies, 2, _MOST_COPIES // outer)
    return plan.replacing(loop, replace(loop, mode=Mode.JAM, copies=copies))


def can_jam(loop: Loop) -> bool:
    if loop.mode is not Mode.SERIAL or loop.pinned or loop.when is not TRUE:
        return False
    if any(x.mode is Mode.JAM or x.pinned or loop.var in x.control for x in loops(loop.body)):
        return False
    is_ordered = loop.order is Order.KEPT and any(isinstance(x, Store) for x in loop.accesses)
    if is_ordered or _calls_out(loop) or not can_repeat(loop):
        return False
    compound = tuple(x for x in loop.body if x.children)
    # Updates of an outer state stay in sequence only if each turn has one, in no loop inside.
    updated = [var for x in loop.body if isinstance(x, Assign) for var in x.vars]
    if outer_states(compound) or any(updated.count(x) > 1 for x in outer_states(loop.body)):
        return False
    return not any(isinstance(x, Allocate) for x in statements(compound))
