"""Using a value that was just stored from its variable, and not from memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npugen.ir.expr import Kind, substitute
from npugen.loops.blocks import map_exprs, nodes
from npugen.loops.nest import Block, Let, Statement, Store, fresh, load
from npugen.loops.plan import Plan


def forward_stores(plan: Plan) -> Plan:
    return replace(plan, body=tuple(_forwarded(plan.body)))


def _forwarded(block: Block) -> Iterator[Statement]:
    while block:
        statement, block = block[0], block[1:]
        if isinstance(statement, Store):
            stored = load(statement.buffer, *statement.subscripts)
            users = [x for x in block if statement.buffer in x.mentions]
            if stored in nodes(users) and not any(statement.buffer in x.changes for x in users):
                var = fresh(f"{statement.buffer.name}_value", stored.dtype, Kind.VALUE)
                block = map_exprs(block, partial(substitute, values={stored: var}))
                yield Let(var, statement.value)
                statement = replace(statement, value=var)
        yield statement.map_blocks(lambda body: tuple(_forwarded(body)))
