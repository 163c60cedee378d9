"""One stage as a loop nest: its axes become loops, and its reductions folds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, add, all_of, call, conjuncts, constant, is_fixed, select
from npugen.ir.arith.intervals import bound
from npugen.ir.expr import (
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Ranked,
    Read,
    Reduction,
    Var,
    presence,
    walk,
)
from npugen.ir.places import outermost_folds
from npugen.ir.program import Directive, Result, Role, Stage, Tensor, stage_nodes, written
from npugen.loops.blocks import copy_of, nested, rename
from npugen.loops.nest import (
    Abandon,
    Assign,
    Block,
    Buffer,
    Check,
    Fold,
    Let,
    Loop,
    Mode,
    Monoid,
    Order,
    Statement,
    Store,
    fresh,
    load,
    only_if,
    twin,
)
from npugen.loops.plan import CheckStage, Packing, accesses_of, all_axes
from npugen.loops.refusals import choices, refuse
from npugen.passes.nesting import Nesting
from npugen.passes.sorts import Evaluate, Sorted, selections
from npugen.passes.stored_states import StoredStates

# Fixed axes up to this long go innermost and are unrolled, which turns them into record fields.
SHORT_AXIS = 4

Region = Mapping[Var, tuple[Expr, Expr]]


def stage_nest(
    stage: Stage,
    buffers: Mapping[str, Buffer],
    directives: Sequence[Directive],
    region: Region,
    site: Sequence[Loop],
) -> Block:
    """`region` has the start and extent of the axes that one iteration of `site` needs part of."""
    return _Builder(stage, buffers, directives).build(region, site)


def to_loads(expr: Expr, buffers: Mapping[str, Buffer]) -> Expr:
    """For a size, which holds no reduction."""
    operands = tuple(to_loads(operand, buffers) for operand in expr.operands)
    if isinstance(expr, Read):
        return load(buffers[expr.tensor], *operands)
    return expr.with_operands(operands)


def _monoid(reduction: Reduction) -> Monoid:
    assert isinstance(reduction.reducer, Monoid)
    return reduction.reducer


def _order(reduction: Reduction) -> Order:
    laws = reduction.reducer
    return Order.FOLDED if laws.associative and laws.commutative else Order.KEPT


def memory_order(
    tensors: Mapping[str, Tensor | Buffer], stage: Stage, inner: tuple[Axis, ...] = ()
) -> tuple[Axis, ...]:
    """The stage's axes, or those of a reduction, as the argument with most of them stores them."""
    axes = inner or stage.axes
    mine = {axis.var for axis in axes}
    if isinstance(stage, CheckStage | Packing) or any(
        mine & (x.start.free | x.stop.free) for x in axes
    ):
        return axes

    places = {x: stored_places(tensors, x, mine) for x in accesses_of(stage)}
    best = places[
        max(places, key=lambda x: (len(places[x]), tensors[x.tensor].role is not Role.LOCAL))
    ]

    # One sort serves all the ranks, so their axes go inside its own.
    sorts = [node.order for node in stage_nodes(stage) if isinstance(node, Ranked)]

    def key(axis: Axis) -> tuple[bool, int, bool, int]:
        is_short = not inner and 0 < (constant(axis.stop) or 0) <= SHORT_AXIS
        unsorted = sum(axis.var not in x.free for x in sorts)
        return not axis.var.is_outer_batch, unsorted, is_short, best.get(axis.var, -1)

    return tuple(sorted(axes, key=key))


def stored_places(
    tensors: Mapping[str, Tensor | Buffer], access: Read | Result, indices: set[Var]
) -> dict[Var, int]:
    """The first stored axis of the tensor that each of `indices` moves along."""
    stored = reversed(list(enumerate(tensors[access.tensor].stored_axes)))
    return {var: at for at, x in stored for var in indices & access.subscripts[x.axis].free}


class _Scope:
    """Turns expressions into statements followed by values that hold no reduction."""

    def __init__(self, builder: _Builder, known: Mapping[Expr, Expr]) -> None:
        self.builder = builder
        self.statements: list[Statement] = []
        self.done = dict(known)

    def __call__(self, node: Expr) -> Expr:
        if node not in self.done and isinstance(node, Ranked):
            self.done[node] = self.builder.sorts[node].member(node, self(node.rank))
        if node not in self.done and isinstance(node, Component):
            self.fold(node.reduction, lambda state: self.builder.fold_loops(node.reduction, state))
        if node not in self.done:
            operands = tuple(map(self, node.operands))
            if isinstance(node, Read):
                self.done[node] = load(self.builder.buffers[node.tensor], *operands)
            else:
                self.done[node] = node.with_operands(operands)
        return self.done[node]

    def fold(self, reduction: Reduction, body: Callable[[tuple[Var, ...]], Block]) -> None:
        monoid = _monoid(reduction)
        state = tuple(fresh(var.name, var.dtype, Kind.VALUE) for var in monoid.left)
        self.statements.append(Fold((monoid,), (state,), body(state)))
        self.know(reduction, state)

    def know(self, reduction: Reduction, state: Iterable[Expr]) -> None:
        self.done |= {Component(v.dtype, reduction, at): v for at, v in enumerate(state)}


class _Builder:
    def __init__(
        self, stage: Stage, buffers: Mapping[str, Buffer], directives: Sequence[Directive]
    ) -> None:
        self.stage, self.buffers, self.directives = stage, buffers, directives
        self.ranked = [node for node in stage_nodes(stage) if isinstance(node, Ranked)]
        self.sorts: dict[Ranked, Sorted] = {}
        # The stage's indices whose loops are not open at this point.
        self.closed = all_axes(stage)

    def build(self, region: Region, site: Sequence[Loop]) -> Block:
        whole, inside = self._conditions()
        axes = self.stage.axes if self.directives else memory_order(self.buffers, self.stage)
        if axes and (is_fixed(whole) or not self.stage.turns):
            # Threads can share a loop that may be empty, but none that is inside a condition.
            stop = select(whole, axes[0].stop, axes[0].start)
            axes, whole = (replace(axes[0], stop=stop), *axes[1:]), TRUE
        if not self.directives and not region:
            sorts, scope = self._sorts_at(None), _Scope(self, {})
            condition = scope(whole)
            body = self._check if isinstance(self.stage, CheckStage) else self._stores
            nest = self._loops(axes, Order.FREE, lambda: body(_Scope(self, {}), inside))
            return (*sorts, *scope.statements, *only_if(condition, nest))
        inside = call("and", whole, inside)
        outer = [self._loop(axis, Order.FREE) for axis in axes]
        outer = [replace(x, stop=region[x.var][1]) if x.var in region else x for x in outer]
        shift = {var: add(start, var) for var, (start, _) in region.items()}
        if not self.directives:
            return nested(outer, rename(self._stores(_Scope(self, {}), inside), shift))
        main = self._main_reduction()
        inner = [self._loop(axis, _order(main)) for axis in main.axes] if main else []
        free_to_reorder = not main or (_order(main) is Order.FOLDED and not _monoid(main).in_order)
        nesting = Nesting([*outer, *rename(tuple(inner), shift)], free_to_reorder)  # type: ignore[list-item]
        for directive in self.directives:
            nesting.apply(directive)
        loops = [replace(loop, pinned=True) for loop in nesting.finished()]

        def place(block: Block) -> Block:
            return rename(rename(block, shift), nesting.values)

        first = next((at for at, x in enumerate(loops) if x.order is not Order.FREE), len(loops))
        outer, inner = loops[:first], loops[first:]
        if main and any(loop.order is Order.FREE for loop in inner):
            return nested(outer, self._buffered_fold(main, [*site, *outer], inner, place, inside))
        scope = _Scope(self, {})
        if main:
            scope.fold(main, lambda state: nested(inner, place(self._update(main, state))))
        folds, scope.statements = tuple(scope.statements), []
        return nested(outer, folds + place(self._stores(scope, inside)))

    def _conditions(self) -> tuple[Expr, Expr]:
        """The parts of `when` that hold for all elements or none, and the others."""
        own, parts = {axis.var for axis in self.stage.axes}, list(conjuncts(self.stage.when))
        optional = [x for x in written(self.stage) if presence(x) in self.stage.when.free]
        is_copy = not (
            outermost_folds(self.stage) or any(self.buffers[x].mutable for x in optional)
        )
        if optional and (self.stage.turns or is_copy):
            # It keeps its ranges, so that it can share loops with other stages.
            return TRUE, self.stage.when
        whole = [
            x for x in parts if own.isdisjoint(x.free) and (is_fixed(x) or not self.directives)
        ]
        return all_of(whole), all_of(x for x in parts if x not in whole)

    def _sorts_at(self, opened: Var | None) -> Block:
        """The sorts for which `opened` was the last loop to open, or else those that need none."""
        scope = _Scope(self, {})
        due = [
            node
            for node in self.ranked
            if self.closed.keys().isdisjoint(node.order.free)
            if opened is None or opened in node.order.free
        ]
        for group in selections(due, self.closed.keys()):
            sort, inner = Sorted(group[0].order.reduction), list(self.closed.values())
            self.sorts |= dict.fromkeys(group, sort)
            block = sort.statements([node.rank for node in group], inner, scope, self._each)
            scope.statements += block
        return tuple(scope.statements)

    def _each(self, axes: Sequence[Axis], order: Order, body: Callable[[Evaluate], Block]) -> Block:
        def evaluated() -> Block:
            block = body(scope := _Scope(self, {}))
            return (*scope.statements, *block)

        return self._loops(axes, order, evaluated)

    def _loop(self, axis: Axis, order: Order) -> Loop:
        start, stop = (to_loads(limit, self.buffers) for limit in (axis.start, axis.stop))
        return Loop(axis.var, start, stop, (), order)

    def _loops(self, axes: Sequence[Axis], order: Order, body: Callable[[], Block]) -> Block:
        if not axes:
            return body()
        scope = _Scope(self, {})
        start, stop = scope(axes[0].start), scope(axes[0].stop)
        closed, self.closed = (
            self.closed,
            {k: x for k, x in self.closed.items() if k is not axes[0].var},
        )
        inside = self._sorts_at(axes[0].var) + self._loops(axes[1:], order, body)
        self.closed = closed
        return (*scope.statements, Loop(axes[0].var, start, stop, inside, order))

    def fold_loops(self, reduction: Reduction, state: tuple[Var, ...]) -> Block:
        axes = reduction.axes
        if _order(reduction) is Order.FOLDED and not _monoid(reduction).in_order:
            axes = memory_order(self.buffers, self.stage, axes)
        return self._loops(axes, _order(reduction), lambda: self._update(reduction, state))

    def _update(self, reduction: Reduction, state: tuple[Var, ...]) -> Block:
        scope = _Scope(self, {})
        values = _monoid(reduction).stepped(state, map(scope, reduction.values))
        when = scope(reduction.when)
        return (*scope.statements, Assign(state, values, when))

    def _stores(self, scope: _Scope, when: Expr) -> Block:
        results, condition = self.stage.results, scope(when)
        if when is not TRUE and all(map(self._is_plain, results)):
            # Storing the old value again is simpler than skipping the store.
            results = tuple(replace(x, value=select(when, x.value, x.element)) for x in results)
            condition = TRUE
        inner = scope if condition is TRUE else _Scope(self, scope.done)
        stores = [
            Store(self.buffers[x.tensor], (*map(inner, x.subscripts),), inner(x.value))
            for x in results
        ]
        changed = {store.buffer for store in stores if store.buffer.mutable}

        def named(value: Expr) -> Expr:
            """All that the stores read is read before the first of them."""
            if len(stores) == 1 or changed.isdisjoint(value.free):
                return value
            inner.statements.append(Let(var := fresh("new", value.dtype, Kind.VALUE), value))
            return var

        stores = [Store(x.buffer, tuple(map(named, x.subscripts)), named(x.value)) for x in stores]
        block = (*inner.statements, *stores)
        return block if inner is scope else (*scope.statements, *only_if(condition, block))

    def _is_plain(self, result: Result) -> bool:
        """Whether it is an update whose every subscript runs over its whole axis."""
        ranges = {x.var: (x.start, x.stop) for x in (*self.stage.turns, *self.stage.axes)}
        pairs = zip(result.subscripts, self.buffers[result.tensor].shape, strict=True)
        is_whole = all(ranges.get(at) == (ZERO, size) for at, size in pairs)  # type: ignore[call-overload]
        is_wanted = presence(result.tensor) not in self.stage.when.free
        return is_whole and is_wanted and self.buffers[result.tensor].mutable

    def _check(self, scope: _Scope, when: Expr) -> Block:
        assert isinstance(self.stage, CheckStage) and when is TRUE
        checks = [
            Check(scope(holds), text, scope(value) if "{}" in text else None)
            if text
            else Abandon(scope(holds))
            for holds, value, text in self.stage.checks
        ]
        return (*scope.statements, *checks)

    def _main_reduction(self) -> Reduction | None:
        """The one reduction whose loops a schedule can name, if the stage has such a one."""
        found = dict.fromkeys(fold.reduction for fold in outermost_folds(self.stage))
        # Inlined reductions have qualified indices.
        own = [r for r in found if "." not in r.axes[0].var.name]
        if len(own) != 1:
            return None
        limits = walk(limit for axis in own[0].axes for limit in (axis.start, axis.stop))
        return None if any(isinstance(node, Component) for node in limits) else own[0]

    def _buffered_fold(
        self,
        main: Reduction,
        outer: list[Loop],
        inner: list[Loop],
        place: Callable[[Block], Block],
        when: Expr,
    ) -> Block:
        """A reduction loop outside loops of the result keeps a state for each of their elements."""
        cells = [loop for loop in inner if loop.order is Order.FREE]
        if any(x.mode is Mode.VECTOR and x.order is not Order.FREE for x in inner):
            directive = next(d for d in self.directives if d.name == "vectorize")
            legal = choices("the loops that it can take here", (x.var.name for x in cells))
            raise refuse(directive, "the reduction is outside a loop of the result", legal)
        monoid = _monoid(main)
        state = tuple(fresh(var.name, var.dtype, Kind.VALUE) for var in monoid.left)
        # A shape must name no loop, since unrolling may remove that loop.
        axes = [loop.axis for loop in (*outer, *cells)]
        shape = tuple(bound(x.stop, axes, upper=True) or x.stop for x in cells)
        stored = StoredStates(monoid, state, shape, tuple(loop.var for loop in cells))
        # The buffers count from the region's start, so `place` must not reach their subscripts.
        scope, results = _Scope(self, {}), tuple(map(twin, state))
        scope.know(main, results)
        finish = (*stored.finished(results), *place(self._stores(scope, when)))
        kept = [x if x.order is Order.FREE else replace(x, order=Order.KEPT) for x in inner]
        around = [replace(loop, parallel=False) for loop in cells]
        return (
            *copy_of(nested(around, stored.cleared()), {}),
            *nested(kept, stored.updated(place(self._update(main, state)))),
            *copy_of(nested(around, finish), {}),
        )
