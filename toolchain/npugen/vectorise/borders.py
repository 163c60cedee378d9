"""The interior of a vector loop, where no read needs a mask or a clamp."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    all_of,
    at_least_zero,
    call,
    conjuncts,
    is_nonnegative,
    is_tame,
    replace_in,
    simplify,
    slack,
)
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import Polynomial, polynomial
from npugen.ir.expr import FALSE, TRUE, Axis, Call, Expr, substitute, walk
from npugen.loops.blocks import changed_in, loops, map_exprs, nodes
from npugen.loops.lanes import LANE, Lanes
from npugen.loops.nest import Block, Load


@dataclass(frozen=True)
class Interior:
    """Where `test` holds for the first of the loop's vectors, `body` serves them all."""

    test: Expr
    body: Block


def interior(lanes: Lanes) -> Interior:
    loop = lanes.loop
    inner = [x.axis for x in loops(loop.body)]
    spread = Axis(LANE, ZERO, add(0, loop.copies * lanes.width))
    changing = changed_in(loop.body)
    edges = [
        (m, node, value)
        for x, node, value in dict.fromkeys(_edges(lanes))
        if (m := slack(x)) is not None
    ]
    tests: dict[Polynomial, Polynomial] = {}
    values: dict[Expr, Expr] = {}
    for margin, node, value in edges:
        # The two sides of a concatenation are never both in range.
        if any(is_nonnegative((margin + other) * -1 - 1) for other, _, _ in edges):
            continue
        each = replace_in(margin.expr(), {loop.var: add(loop.var, LANE)})
        worst = bound(each, [spread, *inner], upper=False)
        if worst is None or not worst.free.isdisjoint(changing):
            continue
        least = polynomial(worst)
        shape = least - least.constant
        tests[shape] = min(tests.get(shape, least), least, key=lambda test: test.constant)
        values[node] = value
        if value is TRUE:
            values[call("not", node)] = FALSE
    if not tests:
        return Interior(TRUE, loop.body)

    # A load that does not move with the loop may be hoisted out of the test, so it keeps its mask.
    for node in nodes(loop.body):
        if isinstance(node, Load) and not lanes.varies(replace_in(node, values)):
            values[node] = node
    body = map_exprs(loop.body, lambda expr: simplify(substitute(expr, values)))
    return Interior(all_of(map(at_least_zero, tests.values())), body)


def _edges(lanes: Lanes) -> Iterator[tuple[Expr, Expr, Expr]]:
    """`(condition, node, value)`: away from the edge, `condition` holds and `node` is `value`."""
    for node in nodes(lanes.loop.body):
        if not (isinstance(node, Load) and lanes.varies(node)):
            continue
        yield from ((condition, condition, TRUE) for condition in conjuncts(node.when))
        free: dict[Expr, Expr] = {}
        for part in walk(node.subscripts):
            if isinstance(part, Call) and part.op in ("min", "max") and is_tame(part):
                moving = [arg for arg in part.args if lanes.varies(arg)]
                if len(moving) == 1:
                    (limit,) = (arg for arg in part.args if arg is not moving[0])
                    free[part] = replace_in(moving[0], free)
                    yield (
                        call("le" if part.op == "min" else "ge", free[part], limit),
                        part,
                        free[part],
                    )
