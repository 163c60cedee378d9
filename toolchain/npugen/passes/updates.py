"""Giving each update a form in which its axes are independent, as those of any other stage are.

The axes along which it may meet one element again become loops. What it reads of the tensors that
it changes is first put aside, unless that is the very element or one that it never assigns.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from npugen.ir.arith.algebra import (
    ZERO,
    all_of,
    call,
    conjuncts,
    constant,
    number,
    select,
    simplify,
)
from npugen.ir.arith.polynomial import slope
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.builder import Builder, copy_stage, fold, unused_name
from npugen.ir.expr import Axis, Call, Expr, Read, Turn, Var, free_in, walk
from npugen.ir.places import Place, evaluations
from npugen.ir.printer import format_expr
from npugen.ir.program import (
    Result,
    Role,
    Stage,
    Tensor,
    Update,
    map_stage,
    reads,
    shared_turns,
    stage_nodes,
    tensors_in,
    written,
)
from npugen.loops.plan import Plan, is_rectangular
from npugen.passes.substitution import with_fresh_indices


def order_updates(plan: Plan) -> Plan:
    builder, stages = Builder(plan.program), []
    for stage in plan.program.stages:
        stage = _without_own_loop(stage, plan)
        stages += (
            _ordered(stage, plan, builder) if isinstance(stage, Update) and stage.axes else [stage]
        )
    return plan.with_stages(stages, builder.tensors.values())


def _without_own_loop(stage: Stage, plan: Plan) -> Stage:
    """A `for` around one update is one more of its axes, if each turn has elements of its own."""
    if not (isinstance(stage, Update) and stage.turns) or plan.is_scheduled(stage):
        return stage
    *turns, turn = stage.turns
    others = (x for x in plan.program.stages if x is not stage)
    own = {result.element for result in stage.results}
    is_alone = all(turn not in shared_turns(stage, x) for x in others)
    is_apart = own.issuperset(x for x in reads(stage) if x.tensor in written(stage))
    if not (is_alone and is_apart and all(map(is_rectangular, (turn, *stage.axes)))):
        return stage
    axis = Axis(turn.var, turn.start, turn.stop)
    new = replace(stage, turns=tuple(turns), axes=(*stage.axes, axis))
    is_free = all(turn.var in result.subscripts for result in stage.results)
    return new if is_free and axis not in ordered_axes(new) else stage


def _as_sum(stage: Stage) -> Stage:
    """`y[i, j] += a[i, k] * b[k, j]` adds one sum over `k`, which may be a contraction."""
    match stage.results:
        case [Result(value=Call(op="add" | "sub" as op, args=(old, term))) as result]:
            pass
        case _:
            return stage
    own = free_in([stage.when, *result.subscripts])
    depth = [x for x in stage.axes if x.var not in own]
    is_plain = (
        old is result.element and old.dtype.is_float and result.tensor not in tensors_in(term)
    )
    if not (is_plain and depth and all(map(is_rectangular, stage.axes))):
        return stage
    total = replace(result, value=call(op, old, fold("sum", term, *depth)))
    when = all_of([stage.when, *(call("gt", x.stop, 0) for x in depth)])
    axes = tuple(x for x in stage.axes if x not in depth)
    return replace(stage, axes=axes, results=(total,), when=when)


def _ordered(stage: Stage, plan: Plan, builder: Builder) -> list[Stage]:
    stage = _as_sum(stage)
    ordered, own = ordered_axes(stage), {result.element for result in stage.results}
    others = (
        (node, place)
        for node, place in evaluations(stage, guards=True)
        if isinstance(node, Read) and node.tensor in written(stage) and node not in own
    )
    stale = {node for node, place in others if not _is_never_assigned(node, place, stage, plan)}
    before: list[Stage] = []
    if stale and ordered and not own.isdisjoint(stage_nodes(stage)):
        *before, stage = _with_snapshots(stage, stale, builder)
    elif stale:
        *before, stage = _with_values_first(stage, stale, builder)
    turns = (Turn(axis.var, axis.start, axis.stop, reason=meeting(stage)) for axis in ordered)
    axes = tuple(axis for axis in stage.axes if axis not in ordered)
    before = [with_fresh_indices(replace(x, turns=stage.turns)) for x in before]
    return [*before, replace(stage, axes=axes, turns=(*stage.turns, *turns))]


def meeting(stage: Stage) -> str:
    return f"several updates may meet in `{format_expr(stage.results[0].element)}`"


def ordered_axes(stage: Stage) -> list[Axis]:
    """In `y[i + j]`, `j` is independent within one `i`, and so may be the last of them."""

    def is_told_apart(axis: Axis, others: Collection[Var]) -> bool:
        """Whether each tensor has a subscript that moves with it alone, in all its results."""
        for name in written(stage):
            columns = zip(*(x.subscripts for x in stage.results if x.tensor == name), strict=True)
            common = (simplify(first) for first, *rest in columns if all(x is first for x in rest))
            if not any(
                constant(slope(x, axis.var) or ZERO) and x.free.isdisjoint(others) for x in common
            ):
                return False
        return True

    indices = {axis.var for axis in stage.axes}
    ordered = [axis for axis in stage.axes if not is_told_apart(axis, indices - {axis.var})]
    return ordered[:-1] if ordered and is_told_apart(ordered[-1], ()) else ordered


def _is_never_assigned(read: Read, place: Place, stage: Stage, plan: Plan) -> bool:
    writer = with_fresh_indices(stage)
    ranges = (fact for axis in (*place.axes, *writer.axes) for fact in in_range(axis))
    known = [simplify(x) for x in (*plan.facts, *ranges, *place.guards, writer.when)]
    # Another element may have changed what a condition or a subscript reads.
    known = [
        x for fact in known for x in conjuncts(fact) if tensors_in(x).isdisjoint(written(stage))
    ]
    return all(
        any(
            proves(known, call(op, *map(simplify, pair)))
            for pair in zip(read.subscripts, result.subscripts, strict=True)
            for op in ("lt", "gt")
        )
        for result in writer.results
        if result.tensor == read.tensor
    )


def _with_values_first(stage: Stage, stale: set[Read], builder: Builder) -> list[Stage]:
    """This costs as much as the update itself, however large the tensor is."""
    roots = (stage.when, *(x for r in stage.results for x in (*r.subscripts, r.value)))
    early = [x for x in dict.fromkeys(roots) if not stale.isdisjoint(walk([x]))]
    values = (x if x is stage.when else select(stage.when, x, number(x.dtype, 0)) for x in early)
    elements = builder.locals(stage.axes, *(("new", value) for value in values))
    place = [axis.var for axis in stage.axes]
    stored = {x: read(*place) for x, read in zip(early, elements, strict=True)}
    return [builder.stages[-1], map_stage(stage, lambda x: stored.get(x, x))]


def _with_snapshots(stage: Stage, stale: set[Read], builder: Builder) -> list[Stage]:
    copies = {}
    for name in sorted({read.tensor for read in stale}):
        source = builder.tensors[name]
        copy = Tensor(
            unused_name("before", builder.tensors), Role.LOCAL, source.dtype.wide, source.shape
        )
        builder.tensors[copy.name] = copies[name] = copy

    snapshots = (copy_stage(builder.tensors[name], copy) for name, copy in copies.items())
    names = {name: copy.name for name, copy in copies.items()}
    return [*snapshots, reading_copies(stage, stale, names)]


def reading_copies(stage: Stage, stale: Collection[Read], copies: Mapping[str, str]) -> Stage:
    """With each `stale` read made of its tensor's copy. The other reads of it stay."""

    @cache
    def moved(node: Expr) -> Expr:
        new = node.with_operands(tuple(map(moved, node.operands)))
        if isinstance(new, Read) and node in stale:
            return replace(new, tensor=copies[new.tensor])
        return new

    return map_stage(stage, moved)
