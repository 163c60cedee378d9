"""Cutting the loops that threads share into tasks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from npugen.ir.expr import Kind
from npugen.loops.blocks import is_register_tile, nested
from npugen.loops.nest import Block, Boundary, Loop, Parallel, Statement, twin
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target
from npugen.schedule.parallel import grain_of, shared_loops
from npugen.strategies.cost import estimate


def make_tasks(plan: Plan) -> Plan:
    def visit(block: Block) -> Iterator[Statement]:
        for statement in block:
            if (nest := shared_loops(statement)) and nest[-1].parallel:
                yield _parallel(nest, plan.target)
            else:
                yield statement.map_blocks(lambda body: tuple(visit(body)))

    return replace(plan, body=tuple(visit(plan.body)))


def _parallel(nest: list[Loop], target: Target) -> Parallel:
    begins = tuple(
        twin(Boundary(DType.INT64, f"{loop.var.name}_begin", Kind.INDEX)) for loop in nest
    )
    ends = tuple(twin(Boundary(DType.INT64, f"{loop.var.name}_end", Kind.INDEX)) for loop in nest)
    parts = (replace(x, start=a, stop=b) for x, a, b in zip(nest, begins, ends, strict=True))
    # Cutting the rows of a register tile first keeps them in the cache for all their columns.
    order = sorted(range(len(nest)), key=lambda at: not is_register_tile(nest[at]))
    return Parallel(
        begins=tuple(begins[at] for at in order),
        ends=tuple(ends[at] for at in order),
        extents=tuple(nest[at].stop for at in order),
        grains=tuple(grain_of(nest[at], target.lanes) for at in order),
        cycles=estimate((nest[0],), target).expr(),
        body=nested(parts, nest[-1].body),
    )
