"""Turning the marked loops into explicit vector code, and folds into plain variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npugen.ir.expr import FALSE, TRUE, Axis, Call, Expr, Kind, Var, integer, rewriter
from npugen.lower.algebra import (
    ONE,
    ZERO,
    add,
    all_of,
    call,
    conjuncts,
    constant,
    mul,
    replace_in,
    select,
    sub,
)
from npugen.lower.borders import interior
from npugen.lower.copies import declared, jammed, side_by_side
from npugen.lower.lanes import LANE, Lanes, aligned_vars, dependents, within_blocks
from npugen.lower.nest import (
    Allocate,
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
    Statement,
    Store,
    Transfer,
    While,
    fresh,
    loops,
    statements,
    transform,
    twin,
)
from npugen.lower.plan import Plan
from npugen.lower.primitives import plain
from npugen.lower.vector_values import (
    Int32Indices,
    VectorValues,
    address,
    first_lane,
    lane_step,
    varies,
    vector_call,
)
from npugen.runtime.dtypes import DType

_MOST_SHUFFLED_FIELDS = 4


def widen(plan: Plan) -> Plan:
    width = plan.target.lanes
    assumed: list[Expr] = []
    indices = Int32Indices(list(_axes(plan.body, width)), assumed if plan.tuned else None)
    aligned = aligned_vars(plan.body, width)

    def region(block: Block, vector_loops: list[Loop]) -> _Region:
        return _Region(block, vector_loops, plan, indices, aligned)

    def rule(statement: Statement) -> Sequence[Statement]:
        match statement:
            case Loop(mode=Mode.JAM):
                return [jammed(statement)]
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
        plan: Plan,
        indices: Int32Indices,
        aligned: frozenset[Var],
    ) -> None:
        self.block, self.plan, self.indices, self.aligned = block, plan, indices, aligned
        self.width = plan.target.lanes
        counters = [loop.var for loop in vector_loops]
        varying = dependents(block, counters)
        self.differing = dependents(block, counters, of_lanes=False)
        own = [var for var in declared(block) if var in self.differing]
        inner = {var for loop in vector_loops for var in declared(loop.body)}
        self.copies: list[dict[Var, Expr]] = [
            {var: _twin(var, var in varying) for var in own}
            for _ in range(max(loop.copies for loop in vector_loops))
        ]
        self.per_lane = {copy[v] for copy in self.copies for v in own if isinstance(v, Buffer)}
        self.carried = {copy[var] for copy in self.copies for var in own if var not in inner}

    def widened(self, folds: Sequence[tuple[Monoid, tuple[Var, ...]]] = ()) -> Block:
        body = self._written(self.block, self.copies, None)
        shared = [(monoid, state) for monoid, state in folds if state[0] in self.differing]
        return body + tuple(x for monoid, state in shared for x in self._merge(monoid, state))

    def _written(self, block: Block, copies: list[dict[Var, Expr]], live: Expr | None) -> Block:
        """With `live`, only that many lanes from the first take part."""
        writers = [_Writer(self, live) for _ in copies]

        def write(statement: Statement) -> list[Statement]:
            pairs = zip(writers, copies, strict=True)
            return [
                x for writer, copy in pairs for x in writer.statement(self._copied(statement, copy))
            ]

        def special(statement: Statement) -> Block | None:
            is_vector = isinstance(statement, Loop) and statement.mode is Mode.VECTOR
            return self._loops(statement) if isinstance(statement, Loop) and is_vector else None

        return side_by_side(block, self.differing, write, special)

    def _copied(self, statement: Statement, copy: dict[Var, Expr]) -> Statement:
        def spread(node: Expr) -> Expr:
            if isinstance(node, Load) and node.buffer in self.per_lane:
                return replace(node, subscripts=(self.in_lane(node.subscripts[0]),))
            return node

        rewrite = rewriter(spread)

        def copied(expr: Expr) -> Expr:
            return rewrite(within_blocks(replace_in(expr, copy), self.width, self.aligned))

        return transform((statement,), lambda inner: [inner.map_exprs(copied)])[0]

    def in_lane(self, offset: Expr) -> Expr:
        return add(mul(offset, self.width), LANE)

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
        values = VectorValues(self.indices, {})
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


class _Writer:
    """The statements of one copy, over `LANE`, as vector statements."""

    def __init__(self, region: _Region, live: Expr | None) -> None:
        self.region, self.live = region, live
        self.tail = TRUE if live is None else call("lt", LANE, live)
        self.masks: dict[Var, Expr] = {}
        self.mask: Expr = TRUE
        self.values = VectorValues(region.indices, self.masks, self._mask_of)

    def _mask_of(self, buffer: Buffer, offset: Expr) -> Expr:
        # A lane's own slot exists even where the lane is past the end.
        return TRUE if buffer in self.region.per_lane and lane_step(offset) is ONE else self.tail

    def block(self, block: Block, condition: Expr) -> Block:
        """`block`, where `condition` holds: in a branch as far as all lanes agree on that."""
        uniform = all_of(part for part in conjuncts(condition) if not varies(part))
        outer = self.mask
        self.mask = all_of([outer, *filter(varies, conjuncts(condition))])
        body = tuple(result for statement in block for result in self.statement(statement))
        self.mask = outer
        return body if uniform is TRUE else (If(uniform, body),)

    def statement(self, statement: Statement) -> Sequence[Statement]:
        live = call("and", self.tail, self.mask)
        match statement:
            case Loop(var=var):
                own = filter(varies, conjuncts(statement.when))
                self.masks[var] = all_of([self.mask, *own])
                return [
                    replace(statement, when=TRUE, body=self.block(statement.body, statement.when))
                ]
            case If(condition=condition, body=body):
                self.masks[LANE] = all_of(filter(varies, conjuncts(condition)))
                return self.block(body, condition)
            case Let(var=var, value=Call(op="widest", args=(count,))):
                return list(self._widest(var, select(live, count, 0)))
            case Let(var=var, value=value) if var.kind is Kind.VECTOR:
                return [Let(var, self.values(value))]
            case Assign(vars=(Var(kind=Kind.VECTOR), *_)):
                return self._assign(statement, live)
            case Store(buffer=buffer, subscripts=(offset,), value=value):
                offset = self.region.in_lane(offset) if buffer in self.region.per_lane else offset
                if varies(offset):
                    mask = call("and", self._mask_of(buffer, offset), self.mask)
                    return [
                        Do(
                            self.values.access("store", buffer, offset, mask, self.values(value)),
                            buffer,
                        )
                    ]
            case Check(condition=condition):
                failed = self.values(call("and", live, call("not", condition)))
                return [
                    replace(
                        statement, condition=call("not", vector_call("any", DType.BOOL, failed))
                    )
                ]
            case Allocate(buffer=buffer, shape=shape) if buffer in self.region.per_lane:
                return [Allocate(buffer, (*shape, integer(self.region.width)))]
            case Transfer():
                return [self._transfer(statement)]
        return [statement]

    def _assign(self, update: Assign, live: Expr) -> list[Statement]:
        parts = list(conjuncts(update.when))
        # A state that outlives the loop must not take in the lanes past its end.
        mask = live if update.vars[0] in self.region.carried else self.mask
        mask = all_of([mask, *filter(varies, parts)])
        pairs = zip(update.values, update.vars, strict=True)
        values = tuple(self.values(select(mask, new, old)) for new, old in pairs)
        return [Assign(update.vars, values, all_of(part for part in parts if not varies(part)))]

    def _widest(self, var: Var, count: Expr) -> Iterator[Statement]:
        most = self.values(count)
        for halving in range(1, self.region.width.bit_length()):
            upper = vector_call("down", most.dtype, most, integer(self.region.width >> halving))
            most = vector_call("max", most.dtype, most, upper)
        yield Let(var, vector_call("first", var.dtype, most))

    def _transfer(self, transfer: Transfer) -> Do:
        width = integer(self.region.width)
        lanes = width if self.live is None else call("min", self.live, width)
        tile, memory = (
            address(transfer.tile, ZERO),
            address(transfer.buffer, first_lane(transfer.offset)),
        )
        apart, fields = lane_step(transfer.offset) or FALSE, constant(transfer.count) or 0
        if (
            transfer.step is ONE
            and apart is transfer.count
            and 2 <= fields <= _MOST_SHUFFLED_FIELDS
        ):
            args = (memory, tile, width) if transfer.outward else (tile, width, memory)
            op = "records"
        else:
            ends = (memory, apart, transfer.step), (tile, width)
            args = (*ends[0], *ends[1]) if transfer.outward else (*ends[1], *ends[0])
            op = "tile"
        name = f"{'store' if transfer.outward else 'load'}_{op}"
        return Do(Call(DType.INT64, name, (*args, transfer.count, lanes)), transfer.targets[0])
