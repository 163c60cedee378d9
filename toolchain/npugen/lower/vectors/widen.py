"""Turning the marked loops into explicit vector code, and folds into plain variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npugen.ir.expr import TRUE, Axis, Expr, Kind, Var, integer, rewriter
from npugen.lower.integers.algebra import (
    ZERO,
    add,
    call,
    constant,
    replace_in,
    sub,
)
from npugen.lower.nest import (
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
    Statement,
    While,
    declared,
    fresh,
    loops,
    statements,
    transform,
    twin,
)
from npugen.lower.plan import Plan
from npugen.lower.vectors.borders import interior
from npugen.lower.vectors.copies import side_by_side
from npugen.lower.vectors.lanes import LANE, Lanes, aligned_vars, dependents, within_blocks
from npugen.lower.vectors.primitives import plain
from npugen.lower.vectors.statements import Context, VectorStatements
from npugen.lower.vectors.values import (
    Int32Indices,
    VectorValues,
    vector_call,
)


def widen(plan: Plan) -> Plan:
    width = plan.target.lanes
    assumed: list[Expr] = []
    indices = Int32Indices(list(_axes(plan.body, width)), assumed if plan.tuned else None)
    aligned = aligned_vars(plan.body, width)

    def region(block: Block, vector_loops: list[Loop]) -> _Region:
        return _Region(block, vector_loops, width, indices, aligned)

    def rule(statement: Statement) -> Sequence[Statement]:
        match statement:
            case Loop(mode=Mode.VECTOR, order=Order.FREE):
                return region((statement,), [statement]).widened()
            case Fold(monoids=monoids, states=states):
                pairs = list(zip(monoids, states, strict=True))
                start = (Let(*x) for m, state in pairs for x in zip(state, m.identity, strict=True))
                block = (*start, *statement.body)
                shared = [loop for loop in loops(block) if loop.mode is Mode.VECTOR]
                return region(block, shared).widened(pairs) if shared else block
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
        width: int,
        indices: Int32Indices,
        aligned: frozenset[Var],
    ) -> None:
        self.block, self.width, self.aligned = block, width, aligned
        counters = [loop.var for loop in vector_loops]
        varying = dependents(block, counters)
        self.differing = dependents(block, counters, of_lanes=False)
        own = [var for var in declared(block) if var in self.differing]
        inner = {var for loop in vector_loops for var in declared(loop.body)}
        self.copies: list[dict[Var, Expr]] = [
            {var: _twin(var, var in varying) for var in own}
            for _ in range(max(loop.copies for loop in vector_loops))
        ]
        self.context = Context(
            self.width,
            indices,
            per_lane=frozenset(c[v] for c in self.copies for v in own if isinstance(v, Buffer)),
            carried=frozenset(c[v] for c in self.copies for v in own if v not in inner),
        )

    def widened(self, folds: Sequence[tuple[Monoid, tuple[Var, ...]]] = ()) -> Block:
        body = self._written(self.block, self.copies, None)
        shared = [(monoid, state) for monoid, state in folds if state[0] in self.differing]
        return body + tuple(x for monoid, state in shared for x in self._merge(monoid, state))

    def _written(self, block: Block, copies: list[dict[Var, Expr]], live: Expr | None) -> Block:
        """With `live`, only that many lanes from the first take part."""
        writers = [VectorStatements(self.context, live) for _ in copies]

        def write(statement: Statement) -> list[Statement]:
            pairs = zip(writers, copies, strict=True)
            return [x for writer, copy in pairs for x in writer(self._copied(statement, copy))]

        def special(statement: Statement) -> Block | None:
            is_vector = isinstance(statement, Loop) and statement.mode is Mode.VECTOR
            return self._loops(statement) if isinstance(statement, Loop) and is_vector else None

        return side_by_side(block, self.differing, write, special)

    def _copied(self, statement: Statement, copy: dict[Var, Expr]) -> Statement:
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
        """Whole vectors away from the edges in a fast body, and the rest in a masked one."""
        var, span = loop.var, loop.copies * self.width
        inside = interior(Lanes.of(loop, self.width))

        def body(block: Block, count: int, live: Expr | None) -> Block:
            firsts = (add(var, at * self.width) for at in range(count))
            copies = [c | {var: add(x, LANE)} for c, x in zip(self.copies, firsts, strict=False)]
            guarded = block if loop.when is TRUE else (If(loop.when, block),)
            return self._written(guarded, copies, live)

        def advance(step: int) -> Block:
            return (Assign((var,), (add(var, step),)),)

        start, more = Let(var, loop.start), call("lt", var, loop.stop)
        extent = constant(loop.extent)
        masked = body(loop.body, 1, sub(loop.stop, var)) + advance(self.width)
        if loop.lean or (extent is not None and extent < span):
            return start, While(more, masked)
        fast = body(inside.body, loop.copies, None) + advance(span)
        whole = call("le", add(var, span), loop.stop)
        if inside.test is not TRUE:
            away = While(call("and", whole, inside.test), fast)
            return start, While(more, (away, If(more, masked)))
        if extent is not None and extent % span == 0:
            return start, While(whole, fast)
        return start, While(whole, fast), While(more, masked)

    def _merge(self, monoid: Monoid, state: tuple[Var, ...]) -> Iterator[Statement]:
        """The copies pairwise, then the lanes pairwise."""
        values = VectorValues(self.context.indices, {})
        parts = [tuple(copy[var] for var in state) for copy in self.copies]

        def merged(a: tuple[Expr, ...], b: tuple[Expr, ...]) -> Assign:
            results = tuple(values(plain(value)) for value in monoid.merged(a, b))
            return Assign(tuple(var for var in a if isinstance(var, Var)), results)

        while len(parts) > 1:
            half = (len(parts) + 1) // 2
            yield from map(merged, parts[:half], parts[half:])
            parts = parts[:half]
        for halving in range(1, self.width.bit_length()):
            upper = tuple(fresh("upper", var.dtype, Kind.VECTOR) for var in state)
            distance = integer(self.width >> halving)
            for var, part in zip(upper, parts[0], strict=True):
                yield Let(var, vector_call("down", var.dtype, part, distance))
            yield merged(parts[0], upper)
        for var, part in zip(state, parts[0], strict=True):
            yield Let(var, vector_call("first", var.dtype, part))


def _twin(var: Var, is_vector: bool) -> Var:
    return twin(var, kind=Kind.VECTOR) if is_vector and not isinstance(var, Buffer) else twin(var)
