"""One stage as a loop nest: its axes become loops, and its reductions folds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import add, constant
from npugen.ir.arith.intervals import bound
from npugen.ir.expr import Axis, Component, Expr, Kind, Read, Reduction, Var, walk
from npugen.ir.program import Directive, Result, Role, Stage, Tensor
from npugen.loops.blocks import copy_of, nested, rename
from npugen.loops.nest import (
    OUTER_INDEX,
    Assign,
    Block,
    Buffer,
    Check,
    Fold,
    Loop,
    Mode,
    Monoid,
    Order,
    Statement,
    Store,
    fresh,
    load,
    twin,
)
from npugen.loops.plan import CheckStage, accesses_of
from npugen.loops.refusals import choices, refuse
from npugen.passes.nesting import Nesting
from npugen.passes.places import outermost_folds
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
    if isinstance(stage, CheckStage) or any(mine & (x.start.free | x.stop.free) for x in axes):
        return axes

    def places(access: Read | Result) -> dict[Var, int]:
        stored = reversed(list(enumerate(tensors[access.tensor].stored_axes)))
        return {var: at for at, x in stored for var in mine & access.subscripts[x.axis].free}

    found = accesses_of(stage)
    best = places(
        max(found, key=lambda x: (len(places(x)), tensors[x.tensor].role is not Role.LOCAL))
    )

    def key(axis: Axis) -> tuple[bool, bool, int]:
        is_short = not inner and 0 < (constant(axis.stop) or 0) <= SHORT_AXIS
        return axis.var.name != OUTER_INDEX.name, is_short, best.get(axis.var, -1)

    return tuple(sorted(axes, key=key))


class _Scope:
    """Turns expressions into statements followed by values that hold no reduction."""

    def __init__(self, builder: _Builder, known: Mapping[Expr, Expr]) -> None:
        self.builder = builder
        self.statements: list[Statement] = []
        self.done = dict(known)

    def __call__(self, node: Expr) -> Expr:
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

    def build(self, region: Region, site: Sequence[Loop]) -> Block:
        if isinstance(self.stage, CheckStage):
            return self._loops(self.stage.axes, Order.FREE, self._check)
        axes = self.stage.axes if self.directives else memory_order(self.buffers, self.stage)
        outer = [self._loop(axis, Order.FREE) for axis in axes]
        outer = [replace(x, stop=region[x.var][1]) if x.var in region else x for x in outer]
        shift = {var: add(start, var) for var, (start, _) in region.items()}
        if not self.directives:
            return nested(outer, rename(self._stores(_Scope(self, {})), shift))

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
            return nested(outer, self._buffered_fold(main, [*site, *outer], inner, place))
        scope = _Scope(self, {})
        if main:
            scope.fold(main, lambda state: nested(inner, place(self._update(main, state))))
        folds, scope.statements = tuple(scope.statements), []
        return nested(outer, folds + place(self._stores(scope)))

    def _loop(self, axis: Axis, order: Order) -> Loop:
        start, stop = (to_loads(limit, self.buffers) for limit in (axis.start, axis.stop))
        return Loop(axis.var, start, stop, (), order)

    def _loops(self, axes: Sequence[Axis], order: Order, body: Callable[[], Block]) -> Block:
        if not axes:
            return body()
        scope = _Scope(self, {})
        start, stop = scope(axes[0].start), scope(axes[0].stop)
        inside = self._loops(axes[1:], order, body)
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

    def _stores(self, scope: _Scope) -> Block:
        results = self.stage.results
        stores = [Store(self.buffers[r.tensor], r.subscripts, scope(r.value)) for r in results]
        return (*scope.statements, *stores)

    def _check(self) -> Block:
        assert isinstance(self.stage, CheckStage)
        scope = _Scope(self, {})
        check = Check(scope(self.stage.results[0].value), self.stage.message)
        return (*scope.statements, check)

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
        self, main: Reduction, outer: list[Loop], inner: list[Loop], place: Callable[[Block], Block]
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
        finish = (*stored.finished(results), *place(self._stores(scope)))
        kept = [x if x.order is Order.FREE else replace(x, order=Order.KEPT) for x in inner]
        around = [replace(loop, parallel=False) for loop in cells]
        return (
            *copy_of(nested(around, stored.cleared()), {}),
            *nested(kept, stored.updated(place(self._update(main, state)))),
            *copy_of(nested(around, finish), {}),
        )
