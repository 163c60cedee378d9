"""Keeping what only large tensors need, streaming stores and hints, out of the others' way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from npugen.ir.arith.algebra import any_of, call, is_fixed
from npugen.ir.expr import Call, Expr, Kind
from npugen.loops.blocks import nodes, statements, transform
from npugen.loops.nest import Block, Do, If, Let, Loop, Statement, While, fresh
from npugen.loops.plan import Plan

# A larger loop hides its branches, and a second copy would only cost compile time.
_MOST_NODES = 160


def branch_on_size(plan: Plan) -> Plan:
    return replace(plan, body=transform(_with_shared_branches(plan.body), _unswitched))


def _with_shared_branches(block: Block) -> Block:
    """Neighbouring stores choose together whether to stream."""
    done: list[Statement] = []
    for far, group in groupby(block, _far):
        run = [statement.map_blocks(_with_shared_branches) for statement in group]
        done += _branched(run, far) if far else run
    return tuple(done)


def _far(statement: Statement) -> Expr | None:
    match statement:
        case Do(effect=Call(op="store_far", args=(_, _, far))):
            return far
    return None


def _branched(stores: list[Statement], far: Expr) -> Iterator[Statement]:
    plain, streamed = [], []
    for store in stores:
        assert isinstance(store, Do)
        place, value, _ = store.effect.operands
        yield Let(var := fresh("result", value.dtype, Kind.VECTOR), value)
        plain.append(replace(store, effect=Call(value.dtype, "store", (place, var))))
        streamed.append(replace(store, effect=Call(value.dtype, "stream", (place, var))))
    yield If(far, tuple(streamed), is_rare=True)
    yield If(call("not", far), tuple(plain))


def _is_tight(values: list[Expr]) -> bool:
    """A masked tail takes few turns, so its branches cost little."""
    is_tail = any(isinstance(x, Call) and x.op == "lanes_below" for x in values)
    return len(values) <= _MOST_NODES and not is_tail


def _unswitched(loop: Statement) -> Iterator[Statement]:
    """A small vector loop gets a copy for the calls that take none of its rare branches."""
    inside = list(statements(loop.children)) if isinstance(loop, Loop | While) else []
    rare = [
        x.condition for x in inside if isinstance(x, If) and x.is_rare and is_fixed(x.condition)
    ]
    is_innermost = not any(isinstance(x, Loop | While) for x in inside)
    if not rare or not is_innermost or not _is_tight(list(nodes(loop.children))):
        yield loop
        return
    usual = [call("not", condition) for condition in rare]

    def straight(statement: Statement) -> Block:
        if isinstance(statement, If) and statement.condition in (*rare, *usual):
            return statement.body if statement.condition in usual else ()
        return (statement,)

    def unmarked(statement: Statement) -> Block:
        return (replace(statement, is_rare=False) if isinstance(statement, If) else statement,)

    is_large = any_of(dict.fromkeys(rare))
    yield If(is_large, transform((loop,), unmarked))
    yield If(call("not", is_large), transform((loop,), straight))
