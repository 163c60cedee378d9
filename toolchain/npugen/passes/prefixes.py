"""Prefix reductions as recurrences, which take linear time.

`sum(x[k] for k in range(t + 1))` becomes `running[t] = running[t - 1] + x[t]`. The same from the
other end, over `range(t, N)`, needs an associative reducer.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

from npugen.ir.arith.algebra import (
    ONE,
    ZERO,
    add,
    call,
    cast,
    is_tame,
    number,
    replace_in,
    select,
    sub,
)
from npugen.ir.arith.polynomial import slope
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.builder import Builder
from npugen.ir.expr import (
    TRUE,
    Axis,
    Cast,
    Component,
    Expr,
    Reduction,
    Turn,
    Var,
    free_in,
    substitute,
)
from npugen.ir.places import evaluations
from npugen.ir.program import Result, Stage, map_stage, shared_turns, tensors_in, written
from npugen.ir.reducers import ARG_EXTREMA
from npugen.loops.nest import Monoid, twin
from npugen.loops.plan import (
    CheckStage,
    Plan,
    fixed_part,
    insert_before,
    is_rectangular,
    turns_needed,
)
from npugen.passes.monoids import best_of, may_reorder_to_nan, plain_monoid, with_monoid
from npugen.passes.nans import has_nan
from npugen.passes.substitution import Instantiation, with_fresh_indices
from npugen.runtime.dtypes import DType

_State = Sequence[Expr]


@dataclass(frozen=True)
class _Prefix:
    """A reduction whose range gains one element with each turn of `along`.

    Its recurrence stays in `turns`, and has `axes` besides.
    """

    reduction: Reduction
    along: Turn
    turns: tuple[Turn, ...]
    axes: tuple[Axis, ...]


def scan_prefixes(plan: Plan) -> Plan:
    back = len(plan.program.stages)
    while back:
        stage = plan.program.stages[-back]
        folds = ((x, place) for x, place in evaluations(stage) if isinstance(x, Component))
        found = (_prefix(plan, stage, x.reduction, place.axes) for x, place in folds)
        if not plan.has_named_loops(stage) and (prefix := next(filter(None, found), None)):
            # The recurrence may hold other prefixes, so all stages have another turn.
            plan = _scanned(plan, stage, prefix)
            back = len(plan.program.stages)
        else:
            back -= 1
    return plan


def _prefix(plan: Plan, stage: Stage, fold: Reduction, around: Sequence[Axis]) -> _Prefix | None:
    if len(fold.axes) > 1 or fold.reducer.sorts or isinstance(fold.reducer, Monoid):
        return None
    (own,), whole = fold.axes, Component(fold.values[0].dtype, fold, 0)
    terms = free_in([fold.when, *fold.values])
    tensors = tensors_in(whole)
    depth = turns_needed(plan.program.stages, stage, tensors)
    axes = [x for x in around[depth:] if x.var in whole.free]
    for at, axis in enumerate(around):
        slopes = slope(own.start, axis.var), slope(own.stop, axis.var)
        backwards = slopes == (ONE, ZERO) and fold.reducer.associative
        is_growing = (backwards or slopes == (ZERO, ONE)) and is_tame(
            own.start if backwards else own.stop
        )
        if not is_growing or axis.var in terms or not all(map(is_rectangular, (axis, *axes))):
            continue
        turn = Turn(axis.var, ZERO, axis.stop, backwards, "a prefix takes in one element at a time")
        if at >= depth:
            others = tuple(Axis(x.var, x.start, x.stop) for x in axes if x is not axis)
            return _Prefix(fold, turn, stage.turns[:depth], others)
        if (
            at == depth - 1
            and stage.turns[at].backwards == backwards
            and _only_grow(plan, stage, at, tensors)
        ):
            others = tuple(Axis(x.var, x.start, x.stop) for x in axes)
            return _Prefix(fold, stage.turns[at], stage.turns[:depth], others)
    return None


def _only_grow(plan: Plan, stage: Stage, at: int, tensors: set[str]) -> bool:
    """Whether the loop at that depth only fills these tensors, so that no earlier term changes."""
    inside = [x for x in plan.program.stages if len(shared_turns(x, stage)) > at]
    results = ((x, r) for x in inside for r in x.results if r.tensor in tensors)
    return all(type(x) is Stage and stage.turns[at].var in r.subscripts for x, r in results)


def _scanned(plan: Plan, stage: Stage, prefix: _Prefix) -> Plan:
    fold, along = prefix.reduction, prefix.along
    assumed: list[Expr] = []
    running, results = _running(prefix, assumed if plan.tuned else None)
    monoid, (own,) = running.reducer, fold.axes
    assert isinstance(monoid, Monoid)
    builder, place = Builder(plan.program), [axis.var for axis in prefix.axes]
    elements = builder.locals((*prefix.axes, along), *(("running", x) for x in monoid.left))
    names = written(builder.stages[-1])
    first, earlier = (
        (sub(along.stop, 1), add(along.var, 1)) if along.backwards else (ZERO, sub(along.var, 1))
    )
    newest = own.start if along.backwards else sub(own.stop, 1)
    rest = Axis(own.var, add(newest, 1), own.stop) if along.backwards else replace(own, stop=newest)
    rest = Axis(own.var, *(replace_in(x, {along.var: first}) for x in (rest.start, rest.stop)))
    before: _State = monoid.identity
    if not proves(plan.facts, call("le", rest.stop, rest.start)):
        start = replace(running, axes=(rest,))
        before = [Component(x.dtype, start, at) for at, x in enumerate(monoid.left)]
    is_later = call("lt" if along.backwards else "gt", along.var, first)
    state = [
        select(is_later, read(*place, earlier), x) for read, x in zip(elements, before, strict=True)
    ]
    item = Instantiation({own.var: newest})
    counts = call("lt", own.start, own.stop)
    counts = TRUE if proves((*plan.facts, *in_range(along)), counts) else counts
    items, counts = [*map(item, running.values)], call("and", counts, item(running.when))
    new = monoid.stepped(state, items)
    if along.backwards and (monoid.in_order or not monoid.commutative):
        new = monoid.merged(monoid.stepped(monoid.identity, items), state)
    values = (select(counts, *pair) for pair in zip(new, state, strict=True))
    subscripts, when = (*place, along.var), fixed_part(stage.when)
    scan = Stage(prefix.axes, tuple(map(Result, names, repeat(subscripts), values)), when=when)
    now = [read(*subscripts) for read in elements]
    made = [_in_turn(scan, prefix)]
    if along.backwards and may_reorder_to_nan(fold) and not plan.redoes_folds:
        is_sure = tuple(Result("", (), x) for x in (call("not", has_nan(now)), ZERO))
        axes = (*prefix.axes, *[Axis(along.var, ZERO, along.stop)] * (along not in prefix.turns))
        made.append(with_fresh_indices(CheckStage(axes, is_sure, turns=prefix.turns, when=when)))
    stages = list(plan.program.stages)
    for each in made:
        insert_before(stages, stage, each)
    states = {Component(x.dtype, running, at): x for at, x in enumerate(now)}
    values_now = {
        Component(x.dtype, fold, at): substitute(x, states) for at, x in enumerate(results)
    }
    reader = map_stage(stage, partial(substitute, values=values_now))
    tensors = (replace(builder.tensors[name], mutable=True) for name in names)
    return plan.with_stages((reader if x is stage else x for x in stages), tensors).assuming(
        assumed
    )


def _in_turn(scan: Stage, prefix: _Prefix) -> Stage:
    if prefix.along in prefix.turns:
        return with_fresh_indices(replace(scan, turns=prefix.turns))
    turn = replace(prefix.along, var=twin(prefix.along.var))
    scan = map_stage(scan, partial(substitute, values={prefix.along.var: turn.var}))
    return with_fresh_indices(replace(scan, turns=(*prefix.turns, turn)))


def _running(prefix: _Prefix, assumed: list[Expr] | None) -> tuple[Reduction, _State]:
    """The fold over the widest range as a monoid's, and the results in terms of its state."""
    fold, along, (own,) = prefix.reduction, prefix.along, prefix.reduction.axes
    last = {along.var: ZERO if along.backwards else sub(along.stop, 1)}
    fold = replace(
        fold, axes=(Axis(own.var, replace_in(own.start, last), replace_in(own.stop, last)),)
    )
    if fold.reducer.name in ARG_EXTREMA:
        results = best_of(fold, assumed, whole=False)
        return next(x.reduction for x in results[::-1] if isinstance(x, Component)), results
    if fold.reducer.name == "sum" and fold.values[0].dtype.is_float:
        return _accurate_sum(fold)
    running = with_monoid(fold)
    return running, [Component(x.dtype, running, at) for at, x in enumerate(fold.values)]


def _accurate_sum(fold: Reduction) -> tuple[Reduction, _State]:
    """Added up in order, a long sum would lose more than a pairwise one.

    So a float32 runs in float64, and a float64 keeps what each addition lost (Knuth's two-sum).
    """
    wide, own = DType.FLOAT64, fold.values[0].dtype
    if own is not wide or _is_widened(*fold.values):
        running = plain_monoid(widened_sum(Component(own, fold, 0)).reduction)
        return running, [cast(own, Component(wide, running, 0))]
    zero = number(wide, 0)
    total, lost, item = (Var(wide, f"a.{x}") for x in ("sum", "lost", "item"))
    new = call("add", total, item)
    taken = call("sub", new, total)
    error = call("add", call("sub", total, call("sub", new, taken)), call("sub", item, taken))
    step = new, call("add", lost, error)
    monoid = Monoid("running_sum", (zero, zero), (total, lost), (), (), False, True, (item,), step)
    running = replace(fold, reducer=monoid)
    sums, losses = (Component(wide, running, at) for at in range(2))
    return running, [select(call("isnan", losses), sums, call("add", sums, losses))]


def widened_sum(fold: Component) -> Component:
    """In float64 if it is a sum of floats, and otherwise as it is."""
    old, wide = fold.reduction, DType.FLOAT64
    if old.reducer.name != "sum" or not fold.dtype.is_float:
        return fold
    reducer = replace(old.reducer, identity=(number(wide, 0),))
    return Component(wide, replace(old, reducer=reducer, values=(cast(wide, *old.values),)), 0)


def _is_widened(term: Expr) -> bool:
    return isinstance(term, Cast) and term.value.dtype is DType.FLOAT32
