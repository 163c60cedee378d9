"""Adding stages inside loops over tiles: locals, and checks that leave the call to exact code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from npugen.ir.arith.algebra import ZERO, call, is_fixed
from npugen.ir.arith.intervals import bound
from npugen.ir.builder import fold, unused_name
from npugen.ir.expr import TRUE, Axis, Component, Const, Expr, Presence, Read, Turn, Var, substitute
from npugen.ir.program import Result, Role, Stage, Tensor
from npugen.loops.plan import CheckStage, Plan, all_axes
from npugen.passes.monoids import plain_monoid
from npugen.passes.substitution import with_fresh_indices
from npugen.runtime.dtypes import DType
from npugen.schedule.transformation import Illegal, require


def is_finite(value: Expr) -> Expr:
    return call("lt", call("abs", value), Const(value.dtype, math.inf))


def folded(name: str, value: Expr, axes: Sequence[Axis], when: Expr = TRUE) -> Component:
    """By a built-in reducer, as the pass `monoids` would have left it."""
    plain = fold(name, value, *axes)
    assert isinstance(plain, Component)
    return replace(plain, reduction=plain_monoid(replace(plain.reduction, when=when)))


class TileStages:
    """Gathers new stages, which run where `when` holds. `beside` are those that they may reuse."""

    def __init__(self, plan: Plan, when: Expr, beside: Sequence[Stage] = ()) -> None:
        self.plan, self.when, self.beside = plan, when, beside
        self.tensors = dict(plan.program.tensors)
        self.stages: list[Stage] = []

    def tensor(self, stem: str, dtype: DType, shape: Iterable[Expr]) -> str:
        name = unused_name(stem, self.tensors)
        self.tensors[name] = Tensor(name, Role.LOCAL, dtype, tuple(shape))
        return name

    def add(self, stage: Stage) -> None:
        self.stages.append(with_fresh_indices(replace(stage, when=self.when)))

    def local(
        self, stem: str, turns: tuple[Turn, ...], around: Sequence[Axis], value: Expr
    ) -> Read:
        """`value` over the axes `around` that it uses, which lasts for one of the `turns`."""
        axes = tuple(x for x in around if x.var in value.free)
        place = tuple(axis.var for axis in axes)
        name = self.tensor(stem, value.dtype, (highest(x.stop, turns) for x in axes))
        return self.reused(Stage(axes, (Result(name, place, value),), turns=turns), place)[0]

    def reused(self, stage: Stage, place: tuple[Expr, ...]) -> list[Read]:
        """The results at `place` of `stage`, which is added unless one that is the same exists."""
        alike = (x for x in (*self.beside, *self.stages) if x.when in (TRUE, self.when))
        if not (found := next((x for x in alike if _key(x) == _key(stage)), None)):
            self.add(found := stage)
        return [Read(x.value.dtype, x.tensor, place) for x in found.results]

    def check(self, turns: tuple[Turn, ...], around: Sequence[Axis], condition: Expr) -> None:
        """Where `condition` fails, the call starts again in a variant that is exact."""
        conditions = (x for stage in self.plan.program.stages for x in stage.when.free)
        is_in_place = any(isinstance(x, Presence) and x.in_place for x in conditions)
        require(not is_in_place, "a kernel that can start again, and so updates no input")
        axes = tuple(x for x in around if x.var in condition.free)
        results = (Result("", (), x) for x in (call("or", call("not", self.when), condition), ZERO))
        self.stages.append(with_fresh_indices(CheckStage(axes, tuple(results), turns=turns)))


def highest(limit: Expr, turns: Sequence[Axis]) -> Expr:
    found = bound(limit, turns, upper=True)
    if found is None or not is_fixed(found):
        raise Illegal("ranges that the sizes put a limit to")
    return found


def _key(stage: Stage) -> object:
    """The same for stages that differ only in the names of their indices and results."""
    numbered = {var: Var(var.dtype, str(at)) for at, var in enumerate(all_axes(stage))}
    folds = [x.value.reduction.reducer for x in stage.results if isinstance(x.value, Component)]
    parts = (x.operands if isinstance(x, Component) else (x,) for x in stage.exprs)
    shown = (substitute(x, numbered) for x in chain(*parts) if x is not stage.when)
    return type(stage), stage.turns, folds, [x for x in shown if x is not TRUE]
