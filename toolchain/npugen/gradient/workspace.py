"""The tensors of a gradient as it is derived, and what is known of their sizes."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, count

from npugen.gradient.blocks import Assignment, How
from npugen.ir.arith.algebra import ZERO, add, call, cast, is_fixed, number, sub
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    TRUE,
    Axis,
    Call,
    Cast,
    Const,
    Expr,
    Kind,
    Read,
    substitute,
    walk,
)
from npugen.ir.order import tamed
from npugen.ir.program import Role, Tensor, own_name
from npugen.ir.translate import CONSTANTS
from npugen.loops.nest import fresh
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import Span, SpecError, error

_LONGEST_STEM = 100


def no_gradient(message: str, span: Span | None, help: str) -> SpecError:
    return error(
        "no-gradient", message, span, f"{help}, or write it by hand as `grad: {{op: NAME}}`"
    )


def same(a: Expr, b: Expr) -> bool:
    """Whether two ranges from 0 are equal."""
    return polynomial(_unclipped(a)) == polynomial(_unclipped(b))


def _unclipped(size: Expr) -> Expr:
    return (
        size.args[0]
        if isinstance(size, Call) and (size.op, size.args[-1]) == ("max", ZERO)
        else size
    )


def spelling(name: str) -> str:
    """A name that a formula may use, for one that the compiler made."""
    stem = re.sub(r"\W+", "_", own_name(name))[:_LONGEST_STEM].strip("_")
    stem = stem if stem[:1].isalpha() else f"t{stem}"
    return stem + "_" * (keyword.iskeyword(stem) or stem in ("out", *CONSTANTS))


def unused(stem: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(x for x in chain([stem], (f"{stem}_{n}" for n in count(2))) if x not in names)


@dataclass
class Workspace:
    """`requires` gathers what the gradient needs of a call, beyond what the operator does.

    `helpers` are the locals that the derivation made, and `known` has the elements of other locals
    and outputs by the integer reductions that they hold.
    """

    tensors: dict[str, Tensor]
    names: set[str]
    facts: tuple[Expr, ...]
    requires: list[Expr] = field(default_factory=list)
    helpers: set[str] = field(default_factory=set)
    known: dict[Expr, Read] = field(default_factory=dict)

    def copy(self) -> Workspace:
        parts = {name: x.copy() for name, x in vars(self).items() if not isinstance(x, tuple)}
        return replace(self, **parts)

    def name(self, stem: str) -> str:
        self.names.add(name := unused(spelling(stem), self.names))
        return name

    def local(self, stem: str, dtype: DType, shape: Iterable[Expr]) -> str:
        name = self.name(stem)
        self.tensors[name] = Tensor(name, Role.LOCAL, dtype, tuple(shape))
        return name

    def define(self, stem: str, axes: Sequence[Axis], value: Expr) -> Assignment:
        name = self.local(stem, value.dtype, (x.stop for x in axes))
        self.helpers.add(name)
        target = Read(value.dtype, name, tuple(x.var for x in axes))
        return Assignment(How.DEFINE, target, value, tuple(axes))

    def whole(self, name: str) -> tuple[Read, tuple[Axis, ...]]:
        """Any element of the tensor, and the axes that go through them all."""
        tensor, letters = self.tensors[name], iter("ijklmnpqrstuvwab" * 4)
        axes = tuple(
            Axis(BATCH_INDEX if size is BATCH_SIZE else fresh(next(letters)), ZERO, size)
            for size in tensor.shape
        )
        return Read(tensor.dtype.wide, name, tuple(x.var for x in axes)), axes

    def zeros(self, name: str) -> Assignment:
        element, axes = self.whole(name)
        return Assignment(How.DEFINE, element, number(element.dtype, 0), axes)

    def copied(self, source: str, target: str, how: How = How.DEFINE) -> Assignment:
        element, axes = self.whole(source)
        return Assignment(how, replace(element, tensor=target), element, axes)

    def covers(self, element: Read, axes: Sequence[Axis]) -> bool:
        """Whether it goes through its whole tensor, once."""
        stops = {x.var: x.stop for x in axes if x.start is ZERO}
        pairs = zip(element.subscripts, self.tensors[element.tensor].shape, strict=True)
        is_plain = len(axes) == len(element.subscripts) and {*stops} == {*element.subscripts}
        return is_plain and all(same(stops[at], size) for at, size in pairs)  # type: ignore[index]

    def is_whole(self, assignment: Assignment) -> bool:
        return assignment.when is TRUE and self.covers(assignment.target, assignment.axes)

    def proves(self, goal: Expr, axes: Iterable[Axis] = (), given: Iterable[Expr] = ()) -> bool:
        known = (*self.facts, *chain(*map(in_range, axes)), *given)
        return proves(map(tamed, known), tamed(goal))

    def natural(self, size: Expr) -> Expr:
        return size if self.proves(call("ge", size, 0)) else call("max", size, 0)

    def sizes_along(self, index: Expr, exprs: Iterable[Expr]) -> list[Expr]:
        """Those of the axes that `index` addresses plainly."""
        reads = (x for x in walk(exprs) if isinstance(x, Read))
        pairs = (zip(x.subscripts, self.tensors[x.tensor].shape, strict=True) for x in reads)
        return [size for at, size in chain(*pairs) if at is index]

    def hull(self, axis: Axis, around: Sequence[Axis], uses: Iterable[Expr]) -> Axis | None:
        """A fixed range that holds that of `axis`, if need be that of what it `uses` to address."""
        start, stop = _limit(axis.start, around, False), _limit(axis.stop, around, True)
        if not (start and stop) and (sizes := self.sizes_along(axis.var, uses)):
            start, stop = start or ZERO, stop or reduce(lambda a, b: call("max", a, b), sizes)
        return Axis(axis.var, start, stop) if start and stop else None

    def extent(self, axis: Axis) -> Expr:
        return self.natural(sub(axis.stop, axis.start))


def _limit(expr: Expr, around: Sequence[Axis], upper: bool) -> Expr | None:
    """A bound that the sizes and attributes decide."""
    if is_fixed(expr):
        return expr
    axes = [Axis(x.var, tamed(x.start), tamed(x.stop)) for x in around]
    if (found := bound(tamed(expr), axes, upper=upper)) and is_fixed(found):
        small = (x for x in found.free if x.kind is Kind.SMALL)
        return substitute(found, {x: replace(x, kind=Kind.ATTR) for x in small})
    match expr:
        case Call(op="min" | "max" | "select" as op, args=(*_, a, b)):
            ends = [x for x in (_limit(a, around, upper), _limit(b, around, upper)) if x]
            if len(ends) == 2:
                return call(("min", "max")[upper] if op == "select" else op, *ends)
            return ends[0] if ends and op == ("max", "min")[upper] else None
        case Call(op="add", args=(a, Const() as b)) if found := _limit(a, around, upper):
            return add(found, b)
        case Cast(value=Call(op="min" | "max" as op, args=(a, b))) if a.dtype is DType.INT32:
            wide = cast(DType.INT64, a), cast(DType.INT64, b)
            return _limit(Call(DType.INT64, op, wide), around, upper)
    return None
