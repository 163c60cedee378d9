"""The variants of a kernel, and the test that picks one for a call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from npugen.ir.arith.algebra import all_of, any_of, call, constant
from npugen.ir.costs import cycles_of
from npugen.ir.expr import TRUE, Component, Const, Expr
from npugen.ir.program import Program, Role
from npugen.loops.blocks import loops, nodes, statements
from npugen.loops.nest import OUTER_INDEX, Block, Check, If, Loop, Mode, Run
from npugen.loops.plan import Plan, stage_nodes
from npugen.lower.loops.digits import factor_attributes
from npugen.lower.loops.directives import check_directives
from npugen.lower.loops.stencils import step_attributes
from npugen.lower.pipeline import passes, run
from npugen.lower.stages.broadcasts import uniform_choices
from npugen.lower.stages.grouped_axes import has_grouped_axes
from npugen.lower.stages.monoids import may_reorder_to_nan
from npugen.lower.stages.prepare import prepare
from npugen.lower.values import named
from npugen.lower.vectors.axes import choose_vector_axes
from npugen.lower.vectors.chains import gains_from_interleaving
from npugen.lower.vectors.cost import SHORT, estimate
from npugen.lower.vectors.sweeps import crowded_columns, sweep_columns
from npugen.lower.vectors.threads import most_tasks, shared_loops
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import TARGETS, Target

_MOST_BY_SIZE = 3
_MOST_UNIFORM = 4
_ROWS = 4
_FIELDS = (2, 3, 4)
# A variant costs compile time, so it must be this much faster on the sizes that it is for.
_WORTHWHILE = 0.6
_SLOW = 3.5  # more cycles than a division
_MOST_NODES = 150
_FEW_TASKS = 4
_LONG_CYCLES = 60_000.0
_LONG_LOOP = 1 << 12


@dataclass(frozen=True)
class Variant:
    """`plan` has gone through the pass `vectorise`. It applies only where `wanted` holds."""

    name: str
    purpose: str
    plan: Plan
    wanted: Expr = TRUE


@dataclass(frozen=True)
class Kernel:
    """`entry` runs one of the variants, whose plans are finished.

    With `interleave`, the C compiler should reorder independent instructions.
    """

    program: Program
    variants: tuple[Variant, ...]
    entry: Block
    interleave: bool


def check_schedule(program: Program) -> None:
    """Raises SpecError for a schedule that cannot be followed."""
    if program.schedule:
        check_directives(program)
        run(Plan(program, next(iter(TARGETS.values())), tuned=False), passes(through="place"))


def lower(program: Program, target: Target) -> Kernel:
    planned = plan_variants(program, target)
    nests = tuple(nest for variant in planned for nest in variant.plan.body)
    variants = tuple(replace(x, plan=run(x.plan, passes(after="vectorise"))) for x in planned)
    entry = named(tuple(_entry(variants)))
    return Kernel(
        variants[-1].plan.program, variants, entry, gains_from_interleaving(nests, target.lanes)
    )


def plan_variants(program: Program, target: Target) -> list[Variant]:
    check_schedule(program)
    stretches = any(tensor.broadcast and tensor.shape for tensor in program.arguments)
    start = Plan(program, target, tuned=True, stretches=stretches)
    staged = run(start, passes(through="grouped"))
    scalar = run(staged, passes(after="grouped", through="masks"))
    main = choose_vector_axes(scalar)
    found = [*_for_layouts(start, main), *_for_short_axes(scalar, main)]
    found += _for_records(start, [variant.plan for variant in found])
    if (grouped := choose_vector_axes(replace(scalar, rows=_ROWS))).body != main.body:
        found.append(Variant("short_rows", "rows of a few vectors, several at a time", grouped))
    found += _for_attributes(start, main)
    if has_grouped_axes(staged):
        joined = _scheduled(start, joins_groups=True)
        purpose = "small groups of channels, reduced channel by channel"
        found.append(Variant("short_groups", purpose, joined, all_of(joined.assumptions)))
    if not program.schedule and (cases := [*_starved_nests(main), *crowded_columns(main)]):
        outer = (loop for statement in main.body for loop in shared_loops(statement))
        few = frozenset(loop.extent for loop in outer if loop.mode is not Mode.VECTOR)
        chunked = _scheduled(start, chunked=True, short=few)
        purpose = "long reductions, cut into pieces"
        found.append(Variant("long_rows", purpose, chunked, any_of(cases)))
    folds = (x for stage in program.stages for x in stage_nodes(stage) if isinstance(x, Component))
    if any(may_reorder_to_nan(fold.reduction) for fold in folds):
        careful = _scheduled(start, tuned=False, redoes_folds=True)
        found.append(Variant("in_order", "calls in which a reordered fold gives NaN", careful))
    return [*found, Variant("general", "any strides and sizes", _scheduled(start, tuned=False))]


def _scheduled(start: Plan, **changes: Any) -> Plan:
    return run(replace(start, **changes), passes(through="vectorise"))


def stopped_after(program: Program, variant: Variant, name: str) -> Plan:
    start = replace(variant.plan, program=program, assumptions=(), body=())
    return run(start, passes(through=name))


def _for_layouts(start: Plan, main: Plan) -> Iterator[Variant]:
    """However many inputs broadcast, one variant serves every mix of them, and a few do better."""
    dense = _scheduled(start, stretches=False) if start.stretches else main
    yield Variant("main", "dense tensors", dense)
    if not start.stretches:
        return
    yield Variant("broadcast", "inputs that may be broadcast along their last axis", main)
    choices = uniform_choices(start.program) if _is_worth_copies(main) else ()
    for number, uniform in enumerate(islice(choices, _MOST_UNIFORM), 1):
        purpose = "slow work on a broadcast input, done once for all the elements that share it"
        yield Variant(f"uniform_{number}", purpose, _scheduled(start, uniform=uniform))


def _for_short_axes(scalar: Plan, main: Plan) -> Iterator[Variant]:
    width, plans = main.target.lanes, [main]
    marked = (loop for loop in loops(main.body) if loop.mode in (Mode.VECTOR, Mode.JAM))
    for extent in dict.fromkeys(loop.extent for loop in marked if constant(loop.extent) is None):
        short = frozenset({extent})
        other = choose_vector_axes(replace(scalar, short=short))
        cycles = [estimate(plan.body, width).guess(short) for plan in (other, *plans)]
        if cycles[0] < _WORTHWHILE * min(cycles[1:]) and len(plans) < _MOST_BY_SIZE:
            plans.append(other)
            yield Variant(
                f"across_{len(plans) - 1}", "a short axis, with lanes along another", other
            )


def _is_worth_copies(main: Plan) -> bool:
    """A large body hides what a fixed size saves, and would multiply the compile time."""
    return sum(1 for _ in nodes(main.body)) <= _MOST_NODES and not main.program.schedule


def _for_records(start: Plan, others: list[Plan]) -> list[Variant]:
    """Where an input's last axis may be the channels of a pixel or the coordinates of a point."""
    main, width = others[0], start.target.lanes
    if not _is_worth_copies(main) or any(cycles_of(x) > _SLOW for x in nodes(main.body)):
        return []
    inputs = (tensor for tensor in main.program.with_role(Role.INPUT) if len(tensor.shape) > 1)
    lasts = dict.fromkeys(tensor.shape[tensor.stored_axes[-1].axis] for tensor in inputs)
    extents = {loop.extent for loop in loops(main.body)}
    for size in (size for size in start.program.symbols if size in lasts and size in extents):
        short = frozenset[Expr]({size})
        cycles = min(estimate(plan.body, width).guess(short) for plan in others)
        trial = _scheduled(start, fixed=((size, SHORT),))
        cost = estimate(trial.body, width)
        if cost.guess(short) < _WORTHWHILE * cycles and not cost.has_tiles:
            plans = {
                n: trial if n == SHORT else _scheduled(start, fixed=((size, n),)) for n in _FIELDS
            }
            return [Variant(f"records_{n}", f"records of {n} fields", x) for n, x in plans.items()]
    return []


def _for_attributes(start: Plan, main: Plan) -> Iterator[Variant]:
    """For the usual values of those that scale or divide an index."""
    program = prepare(start).program
    if (factors := factor_attributes(program)) and _is_worth_copies(main):
        for n in _FIELDS:
            scaled = _scheduled(start, fixed=tuple((factor, n) for factor in factors))
            yield Variant(f"factor_{n}", f"an index that is divided by {n}", scaled)
    if steps := step_attributes(program):
        halving = _scheduled(start, fixed=tuple((step, 2) for step in steps))
        yield Variant("stride_2", "windows that move by 2", halving)


def _starved_nests(plan: Plan) -> Iterator[Expr]:
    """When a long nest has too few independent iterations for threads, if that is at all likely."""
    width = plan.target.lanes
    for statement in sweep_columns(plan).body:
        outer = shared_loops(statement)
        inner = loops(outer[-1].body if outer else [statement])
        checks = any(isinstance(x, Check) for x in statements([statement]))
        axes = [loop for loop in outer if loop.var.name != OUTER_INDEX.name]
        if len(axes) <= 1 and not checks and any(map(_may_be_long, inner)):
            cycles = estimate((statement,), width).expr()
            is_long = call("gt", cycles, Const(DType.FLOAT64, _LONG_CYCLES))
            yield call("and", call("lt", most_tasks(outer, width), _FEW_TASKS), is_long)


def _may_be_long(loop: Loop) -> bool:
    return loop.is_fixed and (constant(loop.extent) or _LONG_LOOP) >= _LONG_LOOP


def _entry(variants: tuple[Variant, ...]) -> Iterator[If | Run]:
    """A variant that is wanted goes first; then the cheapest whose assumptions hold."""
    *tuned, general = (variant for variant in variants if not variant.plan.redoes_folds)
    valid = {variant.name: all_of(variant.plan.assumptions) for variant in tuned}
    by_size = [variant for variant in tuned if variant.wanted is TRUE]
    for variant in (variant for variant in tuned if variant.wanted is not TRUE):
        yield If(call("and", valid[variant.name], variant.wanted), (Run(variant.name),))
    for at, variant in enumerate(by_size):
        wins = (
            call("or", call("not", valid[other.name]), call("le", *_cycles(variant, other)))
            for other in by_size[at + 1 :]
        )
        yield If(all_of([valid[variant.name], *wins]), (Run(variant.name),))
    yield Run(general.name)


def _cycles(*variants: Variant) -> list[Expr]:
    return [variant.plan.cycles for variant in variants if variant.plan.cycles is not None]
