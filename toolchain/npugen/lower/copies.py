"""Running several iterations side by side, so that they share the loops inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from npugen.ir.expr import Expr, Var
from npugen.lower.algebra import add, call, constant, sub
from npugen.lower.lanes import dependents
from npugen.lower.nest import (
    Assign,
    Block,
    Fold,
    If,
    Loop,
    Mode,
    Statement,
    declared,
    rename,
    transform,
    twin,
)
from npugen.lower.plan import Plan

Copy = Mapping[Var, Expr]


def side_by_side(
    block: Block,
    differing: frozenset[Var],
    write: Callable[[Statement], Sequence[Statement]],
    special: Callable[[Statement], Sequence[Statement] | None] = lambda statement: None,
) -> Block:
    """`write` gives all the copies of a statement that mentions something in `differing`."""

    def visit(statement: Statement) -> Sequence[Statement]:
        if (result := special(statement)) is not None:
            return result
        if statement.mentions.isdisjoint(differing):
            return [statement]
        if isinstance(statement, Loop | If) and all(
            x.free.isdisjoint(differing) for x in statement.exprs
        ):
            return [
                statement.map_blocks(lambda body: side_by_side(body, differing, write, special))
            ]
        return write(statement)

    return tuple(result for statement in block for result in visit(statement))


def jam_loops(plan: Plan) -> Plan:
    def rule(statement: Statement) -> Iterator[Statement]:
        is_jammed = isinstance(statement, Loop) and statement.mode is Mode.JAM
        yield _jammed(statement) if isinstance(statement, Loop) and is_jammed else statement

    return replace(plan, body=transform(plan.body, rule))


def _jammed(loop: Loop) -> Loop:
    """Past the end, a copy repeats the last iteration, and leaves the outer states alone."""
    differing = dependents(loop.body, [loop.var], of_lanes=False)
    own = [var for var in declared(loop.body) if var in differing]
    fits = constant(loop.extent) == loop.copies
    indices = [add(loop.var, at) for at in range(loop.copies)]
    copies: list[Copy] = [
        {loop.var: index if fits or index is loop.var else call("min", index, sub(loop.stop, 1))}
        | {var: twin(var) for var in own}
        for index in indices
    ]

    def write(statement: Statement) -> Iterator[Statement]:
        for index, copy in zip(indices, copies, strict=True):
            (result,) = rename((statement,), copy)
            outer = isinstance(result, Assign) and statement.targets[0] not in own
            if isinstance(result, Assign) and outer and not fits and index is not loop.var:
                result = replace(
                    result, when=call("and", call("lt", index, loop.stop), result.when)
                )
            yield result

    def written(block: Block) -> Block:
        return side_by_side(block, differing, lambda statement: list(write(statement)), fold)

    def fold(statement: Statement) -> list[Statement] | None:
        if not isinstance(statement, Fold):
            return None
        parts = [
            (monoid, tuple(copy.get(var, var) for var in state))
            for monoid, state in zip(statement.monoids, statement.states, strict=True)
            for copy in (copies if state[0] in differing else copies[:1])
        ]
        monoids, states = zip(*parts, strict=True)
        return [Fold(monoids, states, written(statement.body))]

    # Every update of an outer state counts, even one that is the same for all iterations.
    differing |= {var for x in loop.body if isinstance(x, Assign) for var in x.vars}
    return replace(loop, body=written(loop.body), mode=Mode.SERIAL, step=loop.copies, copies=1)
