"""Storing neighbouring vectors of a narrow type together, as they narrow into one register."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npugen.ir.expr import Call
from npugen.loops.blocks import widest_output
from npugen.loops.nest import Block, Do, Loop, Statement
from npugen.loops.plan import Plan
from npugen.vectorise.values import Address

_LANE_BYTES = 4


def vectors_in_a_pack(loop: Loop) -> int:
    return max(_LANE_BYTES // (widest_output(loop.body) or _LANE_BYTES), 1)


def pack_stores(plan: Plan) -> Plan:
    def visit(block: Block) -> Block:
        inner = [statement.map_blocks(visit) for statement in block]
        return tuple(_packed(inner, plan.target.lanes))

    return replace(plan, body=visit(plan.body))


def _packed(block: Sequence[Statement], lanes: int) -> Iterator[Statement]:
    at = 0
    while at < len(block):
        first, stores = block[at], _neighbours(block[at:], lanes)
        if isinstance(first, Do) and len(stores) > 1:
            args = (stores[0].args[0], *(store.args[1] for store in stores))
            first = replace(first, effect=Call(stores[0].dtype, f"{stores[0].op}_packed", args))
        yield first
        at += max(len(stores), 1)


def _neighbours(block: Sequence[Statement], lanes: int) -> list[Call]:
    """The stores that start the block, if they make up a pack and none reads what another wrote."""
    match block[0]:
        case Do(effect=Call(op="store" | "stream" as op, args=(Address() as start, _))):
            count = _LANE_BYTES // start.dtype.itemsize
        case _:
            return []
    calls = [x.effect for x in block[:count] if isinstance(x, Do) and isinstance(x.effect, Call)]
    wanted = [(op, (replace(start, shift=start.shift + at * lanes),)) for at in range(count)]
    is_pack = [(x.op, x.args[:1]) for x in calls] == wanted
    return calls if is_pack and not any(start.buffer in x.args[1].free for x in calls) else []
