"""Storing neighbouring vectors of a narrow type together, as they narrow into one register."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.expr import Call, Expr
from npugen.lower.blocks import accesses, is_output_store
from npugen.lower.nest import Block, Do, Loop, Statement
from npugen.lower.plan import Plan
from npugen.lower.vectors.values import Address

_LANE_BYTES = 4


def vectors_in_a_pack(loop: Loop) -> int:
    """Of the widest output."""
    sizes = (x.buffer.dtype.itemsize for x in accesses(loop.body) if is_output_store(x))
    return max(_LANE_BYTES // max(sizes, default=_LANE_BYTES), 1)


def pack_stores(plan: Plan) -> Plan:
    def visit(block: Block) -> Block:
        inner = [statement.map_blocks(visit) for statement in block]
        return tuple(_packed(inner, plan.target.lanes))

    return replace(plan, body=visit(plan.body))


def _packed(pending: list[Statement], lanes: int) -> Iterator[Statement]:
    while pending:
        first, count = pending[0], 1
        match first:
            case Do(effect=Call(op="store" | "stream" as op, args=(Address() as start, _))):
                wanted = _LANE_BYTES // start.dtype.itemsize
                places = (replace(start, shift=start.shift + at * lanes) for at in range(wanted))
                values = [*filter(None, map(_stored, pending, places, [op] * wanted))]
                if len(values) == wanted > 1:
                    effect = Call(values[0].dtype, f"{op}_packed", (start, *values))
                    first, count = replace(first, effect=effect), wanted
        yield first
        del pending[:count]


def _stored(statement: Statement, place: Address, op: str) -> Expr | None:
    match statement:
        case Do(effect=Call(args=(target, value)) as effect) if (effect.op, target) == (op, place):
            return None if place.buffer in value.free else value
    return None
