"""Turning the marked loops into explicit vector code, and folds into plain variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, starmap

from npugen.ir.arith.algebra import ONE, ZERO, add, all_of, call, conjuncts, replace_in, select
from npugen.ir.arith.polynomial import slope
from npugen.ir.costs import is_slow
from npugen.ir.expr import FALSE, TRUE, Axis, Call, Expr, Kind, Var, integer, rewriter, walk
from npugen.loops.blocks import declared, loops, outer_states, side_by_side, statements, transform
from npugen.loops.lanes import LANE, aligned_vars, dependents, within_blocks
from npugen.loops.nest import (
    Assign,
    Block,
    Buffer,
    Check,
    Do,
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
    Store,
    twin,
)
from npugen.loops.plan import Plan
from npugen.runtime.targets import LINE_BYTES, Target
from npugen.vectorise.merges import State, greatest_lane, merged_lanes
from npugen.vectorise.narrow import in_narrow_lanes
from npugen.vectorise.statements import Context, VectorStatements, packed
from npugen.vectorise.steps import steps
from npugen.vectorise.values import Int32Indices, VectorValues, address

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
            limits = zip(statement.begins + statement.ends, statement.extents * 2, strict=True)
            yield from (Axis(limit, ZERO, add(extent, 1)) for limit, extent in limits)
        elif isinstance(statement, Loop):
            yield statement.axis
    yield Axis(LANE, ZERO, integer(width))


def _lone_store(once: Loop) -> Store | None:
    """A cheap scalar store under a condition on data, for which a branch would often be wrong."""
    match once.body:
        case (Store(buffer=buffer) as store,) if (
            once.extent is ONE and once.var not in store.mentions
        ):
            is_data = isinstance(once.when, Var) and once.when.kind is Kind.VALUE
            is_cheap = not any(map(is_slow, walk(store.exprs))) and buffer not in store.value.free
            return store if is_data and is_cheap and buffer.dtype.itemsize >= 4 else None
    return None


def _failing(check: Check, condition: Expr) -> Statement:
    """Computes the value only to show it. The last part of an `or` seldom fails, so it leads."""
    body: Statement = replace(check, condition=FALSE)
    for test in (
        condition.args if isinstance(condition, Call) and condition.op == "or" else [condition]
    ):
        body = If(call("not", test), (body,), is_rare=True)
    return body


def _without_conditions(statement: Statement) -> Iterator[Statement]:
    if isinstance(statement, Loop) and (store := _lone_store(statement)):
        args = address(store.buffer, ZERO), *store.subscripts, store.value, statement.when
        statement = Do(Call(store.value.dtype, "put_if", args), store.buffer)
    elif isinstance(statement, Loop) and statement.when is not TRUE:
        statement = replace(statement, when=TRUE, body=(If(statement.when, statement.body),))
    elif isinstance(statement, Assign) and statement.when is not TRUE:
        statement = If(statement.when, (replace(statement, when=TRUE),))
    elif isinstance(statement, Check) and statement.value:
        statement = _failing(statement, statement.condition)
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
        assert outer_states(tuple(vector_loops)) <= set(declared(block)), "a state has no lanes"
        self.block, self.aligned = block, aligned
        self.target, self.width = target, target.lanes
        self.counters = [loop.var for loop in vector_loops]
        self.varying = dependents(block, self.counters)
        own = [var for var in declared(block) if var in self.varying]
        inner = {var for loop in vector_loops for var in declared(loop.body)}
        kinds = {var: var.kind if isinstance(var, Buffer) else Kind.VECTOR for var in own}
        count = max(loop.copies for loop in vector_loops)
        self.copies = [{var: twin(var, kind=kinds[var]) for var in own} for _ in range(count)]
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
            if state[0] in self.varying:
                parts = [tuple(copy[var] for var in state) for copy in self.copies]
                shared.setdefault(monoid, {})[state] = parts
        values = VectorValues(self.context.indices, {})
        merges = (merged_lanes(*group, values, self.width) for group in shared.items())
        return (*self.widened(), *(statement for merge in merges for statement in merge))

    def _written(
        self, block: Block, copies: Sequence[_Copy], live: Expr | None, when: Expr = TRUE
    ) -> Block:
        """With `live`, only that many lanes of the last copy take part."""
        writers = [
            (VectorStatements(self.context, live if x is copies[-1] else None), x) for x in copies
        ]

        def write(statement: Statement) -> list[Statement]:
            copied = (each(statement.map_exprs(partial(self._copied, x))) for each, x in writers)
            written = [*chain(*copied)]
            if isinstance(statement, Prefetch) and self._is_dense(statement):
                vector_bytes = self.width * statement.buffer.dtype.itemsize
                return written[:: max(LINE_BYTES // vector_bytes, 1)]
            return packed(written, self.width) if isinstance(statement, Store) else written

        def masked(body: Block, counter: Var, condition: Expr) -> Block:
            parts = list(conjuncts(condition))
            uniform = all_of(x for x in parts if x.free.isdisjoint(self.varying))
            mask = all_of(x for x in parts if x.free & self.varying)
            with ExitStack() as stack:
                for writer, copy in writers:
                    stack.enter_context(writer.masked(counter, self._copied(copy, mask)))
                body = side_by_side(body, self.varying, write, special)
            return body if uniform is TRUE else (If(uniform, body),)

        def special(statement: Statement) -> Block | None:
            match statement:
                case Loop(mode=Mode.VECTOR):
                    return self._loops(statement)
                case Loop(var=var, when=when, body=body):
                    return (replace(statement, when=TRUE, body=masked(body, var, when)),)
                case Let(var=var, value=Call(op="widest", args=(count,))):
                    counts = (
                        x.values(select(x.active, self._copied(copy, count), 0))
                        for x, copy in writers
                    )
                    return (Let(var, greatest_lane(counts, self.width)),)
            return None

        return masked(block, LANE, when)

    def _is_dense(self, hint: Prefetch) -> bool:
        return any(slope(hint.offset, x) is ONE for x in self.counters)

    def _copied(self, copy: _Copy, expr: Expr) -> Expr:
        def spread(node: Expr) -> Expr:
            if isinstance(node, Load):
                offset = self.context.offset(node.buffer, node.subscripts[0])
                return replace(node, subscripts=(offset,))
            return node

        return rewriter(spread)(within_blocks(replace_in(expr, copy), self.width, self.aligned))

    def _loops(self, loop: Loop) -> Block:
        def body(block: Block, count: int, live: Expr | None) -> Block:
            copies = [
                {**copy, loop.var: add(add(loop.var, at * self.width), LANE)}
                for at, copy in enumerate(self.copies[:count])
            ]
            narrow = in_narrow_lanes(replace(loop, body=block), copies) if live is None else ()
            return narrow or self._written(block, copies, live, loop.when)

        return tuple(steps(loop, self.target, body))
