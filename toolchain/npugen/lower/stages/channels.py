"""Reducing groups of channels that lie last in memory: each channel first, and then each group.

Group by group, every pass would use a few elements of each cache line.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from npugen.ir.arith.algebra import ZERO, add, call, constant, is_fixed, mul, replace_in
from npugen.ir.expr import Axis, Expr, Read, Reduction, substitute, walk
from npugen.loops.nest import Monoid, fresh
from npugen.loops.plan import Plan, is_rectangular
from npugen.lower.stages.partials import Parts, fold_in_parts


def reduce_channels_first(plan: Plan) -> Plan:
    assumed: list[Expr] = []

    def cut(whole: Reduction, axes: tuple[Axis, ...]) -> Parts | None:
        if not is_reordered_freely(whole) or not all(map(is_rectangular, axes)):
            return None
        for group, member in product(axes, whole.axes):
            if (channels := _last_size(whole, group, member, plan)) is not None:
                fits = call("le", mul(group.stop, member.stop), channels)
                assumed.extend((call("gt", member.stop, 0), fits))
                return _by_channel(whole, axes, group, member)
        return None

    is_tried = plan.tuned and not plan.program.schedule
    return fold_in_parts(plan, cut).assuming(assumed) if is_tried else plan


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


def _by_channel(whole: Reduction, axes: tuple[Axis, ...], group: Axis, member: Axis) -> Parts:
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
    return Parts(part, (*outer, channel), member, place)
