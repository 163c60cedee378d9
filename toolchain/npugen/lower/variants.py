"""The variants that a kernel gets: one for each kind of call that is worth its compile time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from npugen.ir.arith.algebra import constant
from npugen.ir.costs import cycles_of
from npugen.ir.expr import FALSE, Expr, Var
from npugen.ir.program import Directive, Program, Role, Schedule
from npugen.loops.blocks import loops, nodes
from npugen.loops.contraction import contractions
from npugen.loops.nest import Mode, Order
from npugen.loops.plan import Plan
from npugen.lower.pipeline import PASS_NAMES, Guide, run
from npugen.passes.monoids import may_start_again
from npugen.passes.nesting import check_directives
from npugen.passes.prepare import prepare
from npugen.runtime.targets import Target
from npugen.schedule.block_scan import block_scan
from npugen.schedule.directives import directive_of
from npugen.schedule.keep import keep
from npugen.schedule.parallel import shared_loops
from npugen.schedule.rfactor import rfactor
from npugen.schedule.tensorize import tensorize
from npugen.schedule.tile_parts import rfactor_tiles
from npugen.strategies.contractions import FEW_ROWS
from npugen.strategies.cost import SHORT, estimate
from npugen.strategies.gathers import gathered_planes
from npugen.strategies.goal import Goal, Products
from npugen.strategies.sizes import factor_attributes, step_attributes, uniform_choices
from npugen.strategies.threads import slowdowns
from npugen.strategies.weights import weights_of

_MOST_BY_SIZE = 3
_MOST_UNIFORM = 4
_ROWS = 4
_FIELDS = (2, 3, 4)
# A variant costs compile time, so it must be this much faster on the sizes that it is for.
_WORTHWHILE = 0.6
_SLOW = 3.5  # more cycles than a division
_CUTS = (rfactor.__name__, block_scan.__name__)
_MOST_NODES = 150
_ANY_STRIDE, _ANY_CALL = "windows that move further", "any strides and sizes"

# These two serve any call, and so may assume nothing.
GENERAL, IN_ORDER = "general", "in_order"


@dataclass(frozen=True)
class Variant:
    """`plan` has gone from `start` through the pass `cost`, as `guide` says."""

    name: str
    purpose: str
    start: Plan
    guide: Guide
    plan: Plan

    def through(self, name: str = PASS_NAMES[-1]) -> Plan:
        if PASS_NAMES.index(name) < PASS_NAMES.index("cost"):
            return run(self.start, self.guide, through=name)
        return run(self.plan, self.guide, "cost", name)

    def schedule(self, program: Program, column: int | None = None) -> Schedule:
        """The steps so far, after the stage directives that it has beside those of `program`."""
        own = self.start.program.schedule[len(program.schedule) :]
        steps = map(directive_of, self.plan.steps)
        return Schedule(self.name, (*own, *steps), self.plan.target.name, column)


def plan_variants(program: Program, target: Target) -> list[Variant]:
    """Those that are written out stand in for the usual ones, and for all if one is `general`."""
    blocks = {x.variant: x for x in program.variants if x.target in (None, target.name)}
    written = [written_variant(program, target, schedule) for schedule in blocks.values()]
    usual = [] if GENERAL in blocks else _Planner(program, target).variants()
    found = {x.name: x for x in (*usual, *written)}
    if IN_ORDER not in found and may_start_again(program):
        found[IN_ORDER] = _Planner(program, target).in_order()
    return sorted(found.values(), key=lambda x: (x.name == GENERAL, x.name == IN_ORDER))


def written_variant(program: Program, target: Target, schedule: Schedule) -> Variant:
    own = tuple(x for x in schedule.directives if x.tensor)
    program = replace(program, schedule=program.schedule + own)
    start = starting_plan(program, target, schedule.variant)
    check_directives(start.program)
    guide = [x for x in schedule.directives if not x.tensor]
    purpose = "the calls that its schedule serves"
    return Variant(schedule.variant, purpose, start, guide, run(start, guide, through="cost"))


def starting_plan(program: Program, target: Target, name: str) -> Plan:
    stretches = any(tensor.broadcast and tensor.shape for tensor in program.arguments)
    tuned = name not in (GENERAL, IN_ORDER)
    return Plan(program, target, tuned, redoes_folds=name == IN_ORDER, stretches=stretches)


class _Planner:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.start = starting_plan(program, target, "main")

    def variant(self, name: str, purpose: str, goal: Goal, scalar: Plan | None = None) -> Variant:
        """Goals that differ only in what they vectorise share their `scalar` nest."""
        start = starting_plan(self.program, self.target, name)
        plan = run(scalar or start, goal, "masks" if scalar else None, "cost")
        return Variant(name, purpose, start, goal, plan)

    def in_order(self) -> Variant:
        return self.variant(IN_ORDER, "calls in which a reordered fold gives NaN", Goal())

    def variants(self) -> list[Variant]:
        if products := self._for_contractions():
            return self._beside(products)
        scalar = run(self.start, Goal(), through="masks")
        main = self.variant("main", "dense tensors", Goal(), scalar)
        found = [*self._for_layouts(main), *self._for_short_axes(scalar, main.plan)]
        found += self._for_records([variant.plan for variant in found])
        purpose = "rows of a few vectors, several at a time"
        grouped = self.variant("short_rows", purpose, Goal(rows=_ROWS), scalar)
        found += [grouped] if grouped.plan.body != main.plan.body else []
        found += self._for_attributes(main.plan)
        found += [*self._for_long_rows(main.plan), *self._for_gathers(main.plan)]
        return [*found, self.variant(GENERAL, _ANY_CALL, Goal())]

    def _beside(self, products: list[Variant]) -> list[Variant]:
        """Those take the large calls, so the others need fewer and smaller variants."""
        goal = Goal(frugal=True)
        scalar = run(self.start, goal, through="masks")
        main = self.variant("main", "dense tensors", goal, scalar)
        found = [main, *self._for_short_axes(scalar, main.plan), *products]
        found += self._for_long_rows(main.plan)
        if step_attributes(prepare(self.start).program):
            found.append(self.variant("any_stride", _ANY_STRIDE, replace(goal, step=0)))
        return [*found, self.variant(GENERAL, _ANY_CALL, goal)]

    def _for_layouts(self, main: Variant) -> Iterator[Variant]:
        """However many inputs broadcast, one variant serves every mix, and a few do better."""
        if not self.start.stretches:
            yield main
            return
        yield self.variant(main.name, main.purpose, Goal(dense=True))
        purpose = "inputs that may be broadcast along their last axis"
        yield replace(main, name="broadcast", purpose=purpose)
        choices = uniform_choices(self.program) if _is_worth_copies(main.plan) else ()
        purpose = "slow work on a broadcast input, done once for all the elements that share it"
        for number, uniform in enumerate(islice(choices, _MOST_UNIFORM), 1):
            yield self.variant(f"uniform_{number}", purpose, Goal(uniform=uniform))

    def _for_short_axes(self, scalar: Plan, main: Plan) -> Iterator[Variant]:
        plans, purpose = [main], "a short axis, with lanes along another"
        marked = (loop for loop in loops(main.body) if loop.mode in (Mode.VECTOR, Mode.JAM))
        choices = [frozenset({x.extent}) for x in marked if constant(x.extent) is None]
        if any(stage.turns for stage in main.program.stages):
            # Several folds, such as a filter's taps, may all have to be short for another to pay.
            folds = (x for x in loops(main.body) if x.order is Order.FOLDED and x.is_fixed)
            choices.append(frozenset(x.extent for x in folds if constant(x.extent) is None))
        for short in filter(None, dict.fromkeys(choices)):
            other = self.variant(f"across_{len(plans)}", purpose, Goal(short=short), scalar)
            cycles = [estimate(x.body, self.target).guess(short) for x in (other.plan, *plans)]
            if cycles[0] < _WORTHWHILE * min(cycles[1:]) and len(plans) < _MOST_BY_SIZE:
                plans.append(other.plan)
                yield other

    def _for_records(self, others: list[Plan]) -> list[Variant]:
        """Where an input's last axis may be the channels of a pixel or a point's coordinates."""
        main = others[0]
        if not _is_worth_copies(main) or any(cycles_of(x) > _SLOW for x in nodes(main.body)):
            return []

        @cache
        def records(size: Var, n: int) -> Variant:
            return self.variant(f"records_{n}", f"records of {n} fields", Goal(fixed=((size, n),)))

        inputs = (x for x in main.program.with_role(Role.INPUT) if len(x.shape) > 1)
        lasts = {tensor.shape[tensor.stored_axes[-1].axis] for tensor in inputs}
        extents = lasts.intersection(loop.extent for loop in loops(main.body) if not loop.pinned)
        for size in (size for size in self.program.symbols if size in extents):
            short = frozenset[Expr]({size})
            cycles = min(estimate(plan.body, self.target).guess(short) for plan in others)
            cost = estimate(records(size, SHORT).plan.body, self.target)
            if cost.guess(short) < _WORTHWHILE * cycles and not cost.has_tiles:
                return [records(size, n) for n in _FIELDS]
        return []

    def _for_attributes(self, main: Plan) -> Iterator[Variant]:
        """For the usual values of those that scale or divide an index."""
        program = prepare(self.start).program
        factors = factor_attributes(program) if _is_worth_copies(main) else []
        for n in _FIELDS if factors else ():
            goal = Goal(fixed=tuple((factor, n) for factor in factors))
            yield self.variant(f"factor_{n}", f"an index that is divided by {n}", goal)
        if step_attributes(program):
            yield self.variant("stride_2", "windows that move by 2", Goal(step=2))
            yield self.variant("any_stride", _ANY_STRIDE, Goal(step=0))

    def _for_long_rows(self, main: Plan) -> Iterator[Variant]:
        if any(slowdowns(main)):
            outer = (loop for statement in main.body for loop in shared_loops(statement))
            few = frozenset(loop.extent for loop in outer if loop.mode is not Mode.VECTOR)
            goal, purpose = Goal(chunked=True, short=few), "long reductions, cut into pieces"
            variant = self.variant("long_rows", purpose, goal)
            is_cut = any(step.name in _CUTS for step in variant.plan.steps)
            is_free = not any(loop.pinned for loop in loops(main.body))
            if is_cut or (is_free and _directives(variant.plan) != _directives(main)):
                yield variant

    def _for_contractions(self) -> list[Variant]:
        program = run(self.start, Goal(), through="inline").program
        count = sum(1 for stage in program.stages for _ in contractions(stage))
        if not count:
            return []
        purpose = "a contraction that feeds another, in the same tiles"
        chain = self._with_products("chained", purpose, Products.CHAINED) if count > 1 else []
        if chain and _count_of(rfactor_tiles, chain[0]) > 1:
            # There is a softmax or a norm in between, whose operand the others would store whole.
            return chain
        has_weights, purpose = weights_of(program), "contractions with constant weights"
        prepared = self._with_products("prepared", purpose, prepared=True) if has_weights else []
        return [
            *(x for x in prepared if _count_of(keep, x)),
            *self._with_products("one_row", "one row times a matrix", Products.DOTS),
            *self._with_products("few_rows", "a few rows times a matrix", Products.DOTS, FEW_ROWS),
            *self._with_products("tiled", "contractions, in tiles"),
            *(x for x in chain if _count_of(rfactor_tiles, x)),
            *self._with_products("deep", "contractions with very long sums", Products.DEEP),
        ]

    def _with_products(
        self,
        name: str,
        purpose: str,
        products: Products = Products.TILED,
        rows: int = 1,
        prepared: bool = False,
    ) -> list[Variant]:
        """The variant, unless no call would take it."""
        is_tiled = products is not Products.DOTS
        goal = Goal(step=0, rows=rows, products=products, prepared=prepared, frugal=is_tiled)
        start = starting_plan(self.program, self.target, name)
        stages = run(start, goal, through="contractions")
        if stages.wanted in (None, FALSE):
            return []
        variant = Variant(name, purpose, start, goal, run(stages, goal, "contractions", "cost"))
        return [variant] if not is_tiled or _count_of(tensorize, variant) else []

    def _for_gathers(self, main: Plan) -> Iterator[Variant]:
        """A copy pays only where a value is gathered several times, as in interpolation."""
        gathers = list(gathered_planes(main.program))
        if len(set(gathers)) < len(gathers):
            purpose = "many gathers from planes, in a copy that has those side by side"
            yield self.variant("packed", purpose, Goal(packed=True))


def _count_of(transformation: Callable[..., Plan], variant: Variant) -> int:
    return sum(step.name == transformation.__name__ for step in variant.plan.steps)


def _directives(plan: Plan) -> list[Directive]:
    return list(map(directive_of, plan.steps))


def _is_worth_copies(main: Plan) -> bool:
    """A large body hides what a fixed size saves, and would multiply the compile time."""
    return sum(1 for _ in nodes(main.body)) <= _MOST_NODES
