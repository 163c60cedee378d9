"""Turning the marked loops into explicit vector code, and folds into plain variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap

from npugen.ir.arith.algebra import ONE, ZERO, add, replace_in
from npugen.ir.arith.polynomial import slope
from npugen.ir.expr import TRUE, Axis, Expr, Kind, Var, integer, rewriter
from npugen.loops.blocks import declared, loops, outer_states, side_by_side, statements, transform
from npugen.loops.lanes import LANE, aligned_vars, dependents, within_blocks
from npugen.loops.nest import (
    Assign,
    Block,
    Buffer,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Mode,
    Monoid,
    Order,
    Parallel,
    Prefetch,
    Statement,
    twin,
)
from npugen.loops.plan import Plan
from npugen.runtime.targets import LINE_BYTES, Target
from npugen.vectorise.merges import State, merged_lanes
from npugen.vectorise.statements import Context, VectorStatements
from npugen.vectorise.steps import steps
from npugen.vectorise.values import Int32Indices, VectorValues

_Copy = Mapping[Var, Expr]


def widen(plan: Plan) -> Plan:
    width = plan.target.lanes
    assumed: list[Expr] = []
    indices = Int32Indices(list(_axes(plan.body, width)), assumed if plan.tuned else None)
    aligned = aligned_vars(plan.body, width)

    def region(block: Block, vector_loops: list[Loop]) -> _Region:
        return _Region(block, vector_loops, plan.target, indices, aligned)

    def rule(statement: Statement) -> Sequence[Statement]:
        match statement:
            case Loop(mode=Mode.VECTOR, order=Order.FREE):
                return region((statement,), [statement]).widened()
            case Fold(monoids=monoids, states=states):
                pairs = list(zip(monoids, states, strict=True))
                start = {v: x for m, state in pairs for v, x in zip(state, m.identity, strict=True)}
                block = (*starmap(Let, start.items()), *statement.body)
                shared = [loop for loop in loops(block) if loop.mode is Mode.VECTOR]
                return region(block, shared).folded(pairs) if shared else block
        return [statement]

    body = transform(transform(plan.body, rule), _without_conditions)
    return replace(plan, body=body).assuming(assumed)


def _axes(block: Block, width: int) -> Iterator[Axis]:
    for statement in statements(block):
        if isinstance(statement, Parallel):
            for limits in (statement.begins, statement.ends):
                yield from map(
                    Axis, limits, (ZERO,) * len(limits), (add(n, 1) for n in statement.extents)
                )
        elif isinstance(statement, Loop):
            yield statement.axis
    yield Axis(LANE, ZERO, integer(width))


def _without_conditions(statement: Statement) -> Iterator[Statement]:
    if isinstance(statement, Loop) and statement.when is not TRUE:
        statement = replace(statement, when=TRUE, body=(If(statement.when, statement.body),))
    elif isinstance(statement, Assign) and statement.when is not TRUE:
        statement = If(statement.when, (replace(statement, when=TRUE),))
    yield statement


class _Region:
    """A vector loop, or a fold whose states the lanes of its vector loops share out."""

    def __init__(
        self,
        block: Block,
        vector_loops: list[Loop],
        target: Target,
        indices: Int32Indices,
        aligned: frozenset[Var],
    ) -> None:
        assert not outer_states(tuple(vector_loops)).difference(declared(block)), (
            "a state has no lanes"
        )
        self.block, self.aligned = block, aligned
        self.target, self.width = target, target.lanes
        self.counters = [loop.var for loop in vector_loops]
        varying = dependents(block, self.counters)
        self.differing = dependents(block, self.counters, of_lanes=False)
        own = [var for var in declared(block) if var in self.differing]
        inner = {var for loop in vector_loops for var in declared(loop.body)}
        self.copies = [
            {var: _twin(var, var in varying) for var in own}
            for _ in range(max(loop.copies for loop in vector_loops))
        ]
        self.context = Context(
            self.target,
            indices,
            per_lane=frozenset(c[v] for c in self.copies for v in own if isinstance(v, Buffer)),
            carried=frozenset(c[v] for c in self.copies for v in own if v not in inner),
        )

    def widened(self) -> Block:
        return self._written(self.block, self.copies, None)

    def folded(self, folds: Sequence[tuple[Monoid, State]]) -> Block:
        """The loops, and then the merges that leave each state a scalar."""
        shared: dict[Monoid, dict[State, list[State]]] = {}
        for monoid, state in folds:
            if state[0] not in self.differing:
                continue
            if monoid.is_float_extreme:
                # Two vectors go into one state in fewer steps than into two.
                for even, odd in zip(self.copies[::2], self.copies[1::2], strict=False):
                    odd[state[0]] = even[state[0]]
            parts = (tuple(copy[var] for var in state) for copy in self.copies)
            shared.setdefault(monoid, {})[state] = list(dict.fromkeys(parts))
        values = VectorValues(self.context.indices, {})
        merges = (merged_lanes(*group, values, self.width) for group in shared.items())
        return (*self.widened(), *(statement for merge in merges for statement in merge))

    def _written(self, block: Block, copies: Sequence[_Copy], live: Expr | None) -> Block:
        """With `live`, only that many lanes of the last copy take part."""
        writers = [
            VectorStatements(self.context, live if x is copies[-1] else None) for x in copies
        ]

        def write(statement: Statement) -> list[Statement]:
            pairs = zip(writers, copies, strict=True)
            written = [x for writer, copy in pairs for x in writer(self._copied(statement, copy))]
            if isinstance(statement, Prefetch) and self._is_dense(statement):
                vector_bytes = self.width * statement.buffer.dtype.itemsize
                return written[:: max(statement.every * LINE_BYTES // vector_bytes, 1)]
            return list(dict.fromkeys(written)) if isinstance(statement, Let) else written

        def special(statement: Statement) -> Block | None:
            is_vector = isinstance(statement, Loop) and statement.mode is Mode.VECTOR
            return self._loops(statement) if isinstance(statement, Loop) and is_vector else None

        return side_by_side(block, self.differing, write, special)

    def _is_dense(self, hint: Prefetch) -> bool:
        return hint.every > 1 or any(slope(hint.offset, x) is ONE for x in self.counters)

    def _copied(self, statement: Statement, copy: _Copy) -> Statement:
        def spread(node: Expr) -> Expr:
            if isinstance(node, Load):
                offset = self.context.offset(node.buffer, node.subscripts[0])
                return replace(node, subscripts=(offset,))
            return node

        rewrite = rewriter(spread)

        def copied(expr: Expr) -> Expr:
            return rewrite(within_blocks(replace_in(expr, copy), self.width, self.aligned))

        return transform((statement,), lambda inner: [inner.map_exprs(copied)])[0]

    def _loops(self, loop: Loop) -> Block:
        def body(block: Block, count: int, live: Expr | None) -> Block:
            copies = [
                {**copy, loop.var: add(add(loop.var, at * self.width), LANE)}
                for at, copy in enumerate(self.copies[:count])
            ]
            guarded = block if loop.when is TRUE else (If(loop.when, block),)
            return self._written(guarded, copies, live)

        return tuple(steps(loop, self.target, body))


def _twin(var: Var, is_vector: bool) -> Var:
    return twin(var, kind=Kind.VECTOR) if is_vector and not isinstance(var, Buffer) else twin(var)
