"""Folding a reduction in parts that a stage of their own stores, and merging those."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import partial

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    call,
    ceildiv,
    constant,
    is_fixed,
    mul,
    product,
    replace_in,
)
from npugen.ir.expr import (
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Read,
    Reduction,
    integer,
    substitute,
    walk,
)
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.loops.arguments import Derived
from npugen.loops.nest import Monoid, fresh
from npugen.loops.plan import CheckStage, Plan, is_rectangular, map_stage, stage_nodes, unused_name
from npugen.passes.substitution import with_fresh_indices
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import Illegal, Level, require, transformation

_LEAST_ELEMENTS = integer(1 << 14)
_MOST_CHUNKS = 256
_ALIGNMENT = 64


@dataclass(frozen=True)
class _Parts:
    """`part` is folded at each point of `axes`. A merge over `across` reads them at `place`."""

    part: Reduction
    axes: tuple[Axis, ...]
    across: Axis
    place: tuple[Expr, ...]
    assumed: tuple[Expr, ...] = ()


@transformation(Level.STAGES)
def rfactor(plan: Plan, stage: Stage, fold: Expr, parts: str) -> Plan:
    """`parts` is `chunks`, which threads can share, or the `channels` of groups that lie last."""
    if not isinstance(fold, Component) or fold not in outermost_folds(stage):
        raise Illegal("a reduction that is inside no other")
    is_open = not isinstance(stage, CheckStage) and not plan.has_named_loops(stage)
    require(is_open, "a stage whose loops no directive names")
    require(parts in ("chunks", "channels"), "`chunks` or `channels`")
    whole = fold.reduction
    cut = _chunks(whole, stage.axes) if parts == "chunks" else _channels(whole, stage.axes, plan)
    monoid, tensors = whole.reducer, dict(plan.program.tensors)
    assert isinstance(monoid, Monoid)
    own, shape = zip(*((axis.var, axis.stop) for axis in cut.axes), strict=True)
    results = []
    for at, var in enumerate(monoid.left):
        name = unused_name(f"partial_{var.name.rpartition('.')[2]}", tensors)
        tensors[name] = Tensor(name, Role.LOCAL, var.dtype, shape)
        results.append(Result(name, own, Component(var.dtype, cut.part, at)))
    # There are few parts, so they are merged in order, which takes the least code.
    merger = replace(monoid, items=monoid.right, step=monoid.combine, commutative=False)
    partials = tuple(Read(x.value.dtype, x.tensor, cut.place) for x in results)
    merge = Reduction(merger, (cut.across,), TRUE, partials)
    # Other reductions stay as they are, even if they hold this one.
    folds = outermost_folds(stage)
    merged = {x: replace(x, reduction=merge) if x.reduction is whole else x for x in folds}
    first = with_fresh_indices(Stage(cut.axes, tuple(results)))
    second = map_stage(stage, partial(substitute, values=merged))
    return plan.replacing_stage(stage, first, second, tensors=tensors.values()).assuming(
        cut.assumed
    )


def outermost_folds(stage: Stage) -> list[Component]:
    values = [result.value for result in stage.results]
    outside = dict.fromkeys(values)
    for node in values:
        new = [x for x in node.operands if x not in outside and not isinstance(node, Component)]
        outside |= dict.fromkeys(new)
        values += new
    return [x for x in stage_nodes(stage) if isinstance(x, Component) and x in outside]


def _chunks(whole: Reduction, axes: tuple[Axis, ...]) -> _Parts:
    """The cuts depend on the sizes alone, so the thread count never changes a result."""
    first, *others = whole.axes
    is_short = (constant(first.stop) or _ALIGNMENT) < _ALIGNMENT
    can_cut = whole.reducer.associative and is_rectangular(first)
    require(can_cut and not is_short, "an associative reducer over a long axis of a fixed extent")
    inner = call("max", product(axis.stop for axis in (*axes, *others) if is_rectangular(axis)), 1)
    least = call("max", ceildiv(first.stop, _MOST_CHUNKS), ceildiv(_LEAST_ELEMENTS, inner))
    unit = 1 if others else _ALIGNMENT
    units = ceildiv(least, unit)
    length = mul(Derived(DType.INT64, "CHUNK", Kind.SIZE, value=units), unit)
    count = Derived(DType.INT64, "CHUNKS", Kind.SIZE, value=ceildiv(first.stop, mul(units, unit)))
    chunk = Axis(fresh("chunk"), ZERO, count)
    start = mul(chunk.var, length)
    piece = Axis(first.var, start, call("min", add(start, length), first.stop))
    place = tuple(axis.var for axis in (chunk, *axes))
    return _Parts(replace(whole, axes=(piece, *others)), (chunk, *axes), chunk, place)


def _channels(whole: Reduction, axes: tuple[Axis, ...], plan: Plan) -> _Parts:
    """Group by group, every pass would use a few elements of each cache line."""
    is_free = is_reordered_freely(whole) and all(map(is_rectangular, axes))
    for group, member in itertools.product(axes, whole.axes) if is_free else ():
        if (channels := _last_size(whole, group, member, plan)) is not None:
            fits = call("le", mul(group.stop, member.stop), channels)
            parts = _by_channel(whole, axes, group, member)
            return replace(parts, assumed=(call("gt", member.stop, 0), fits))
    raise Illegal("a commutative reducer over a group's channels, which lie last in memory")


def is_reordered_freely(whole: Reduction) -> bool:
    """Whether it has several axes, which may run in any order."""
    monoid = whole.reducer
    if not isinstance(monoid, Monoid) or monoid.in_order or len(whole.axes) < 2:
        return False
    return monoid.associative and monoid.commutative and all(map(is_rectangular, whole.axes))


def _channel(group: Axis, member: Axis) -> Expr:
    return add(mul(group.var, member.stop), member.var)


def _last_size(whole: Reduction, group: Axis, member: Axis, plan: Plan) -> Expr | None:
    """Of a last axis on which it reads that channel, while going along other axes."""
    others = [axis for axis in whole.axes if axis is not member]
    if all(constant(axis.stop) for axis in others):
        return None
    for read in (node for node in walk(whole.values) if isinstance(node, Read) and node.subscripts):
        tensor = plan.program.tensors[read.tensor]
        last = tensor.stored_axes[-1]
        is_last = last.part == "whole" and read.subscripts[last.axis] is _channel(group, member)
        is_along = all(axis.var in read.subscripts for axis in others)
        if is_last and is_along and is_fixed(size := tensor.shape[last.axis]):
            return size
    return None


def _by_channel(whole: Reduction, axes: tuple[Axis, ...], group: Axis, member: Axis) -> _Parts:
    channel = Axis(fresh("channel"), ZERO, mul(group.stop, member.stop))
    apart = {
        group.var: call("floordiv", channel.var, member.stop),
        member.var: call("mod", channel.var, member.stop),
    }

    def rewritten(expr: Expr) -> Expr:
        return replace_in(substitute(expr, {_channel(group, member): channel.var}), apart)

    part = replace(
        whole,
        axes=tuple(axis for axis in whole.axes if axis is not member),
        when=rewritten(whole.when),
        values=tuple(map(rewritten, whole.values)),
    )
    outer = tuple(axis for axis in axes if axis is not group)
    place = (*(axis.var for axis in outer), _channel(group, member))
    return _Parts(part, (*outer, channel), member, place)
