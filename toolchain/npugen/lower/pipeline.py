"""The whole way from typed stages to vector code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from npugen.ir.program import Directive
from npugen.loops.arguments import define_sizes
from npugen.loops.lanes import rebase_ragged_loops, unshare_mixed_folds
from npugen.loops.layout import flatten
from npugen.loops.plan import Plan
from npugen.lower.tasks import make_tasks
from npugen.passes.checks import check_reads
from npugen.passes.jam import jam_loops
from npugen.passes.masks import mask_loads
from npugen.passes.monoids import make_monoids
from npugen.passes.nans import watch_folds
from npugen.passes.outputs import skip_unwanted
from npugen.passes.placement import place_stages, reverse_loops
from npugen.passes.prefixes import scan_prefixes
from npugen.passes.prepare import prepare
from npugen.passes.products import call_micro_kernels
from npugen.passes.storage import allocate_locals, forward_stores
from npugen.passes.strides import settle_tiles
from npugen.passes.sums import block_sums
from npugen.passes.updates import order_updates
from npugen.passes.values import hoist_allocations, name_values
from npugen.schedule.directives import follow, level_of
from npugen.schedule.inline import inline_on_request
from npugen.schedule.transformation import Level
from npugen.schedule.unroll import unroll_scheduled_loops
from npugen.simplify.engine import Rule, apply_rule
from npugen.simplify.floats import put_limit_last, use_bounded_exp, use_reciprocal, use_roots
from npugen.simplify.integers import narrow_lanes, narrow_quotient, narrow_sum
from npugen.simplify.networks import use_network
from npugen.simplify.windows import anchor_window
from npugen.strategies.axes import collapse_axes, cut_prefixes, cut_reductions, cut_scatters
from npugen.strategies.columns import interchange_columns
from npugen.strategies.contractions import isolate_contractions, tile_contractions
from npugen.strategies.fusion import fuse_loops
from npugen.strategies.gathers import pack_planes
from npugen.strategies.goal import Goal
from npugen.strategies.inlining import inline_cheap_stages
from npugen.strategies.invariants import hoist_invariants
from npugen.strategies.memory import prefetch_streams, stream_outputs
from npugen.strategies.recurrences import (
    cache_states,
    carry_elements,
    distribute_loops,
    hoist_independent_loops,
)
from npugen.strategies.sizes import specialise
from npugen.strategies.subscripts import straighten_subscripts
from npugen.strategies.threads import share_outer_loops, with_cycles
from npugen.strategies.transposes import choose_tiles, transpose_in_registers
from npugen.strategies.unrolling import share_rows, unroll_short_loops
from npugen.strategies.vectors import choose_vector_axes
from npugen.strategies.weights import prepare_weights
from npugen.vectorise.primitives import use_primitives
from npugen.vectorise.widen import widen


@dataclass(frozen=True)
class Pass:
    """What every kernel needs."""

    name: str
    run: Callable[[Plan], Plan]


@dataclass(frozen=True)
class Strategy:
    """Chooses transformations of one level. A schedule that is written out takes its place."""

    name: str
    level: Level
    run: Callable[[Plan, Goal], Plan]


def _rule(name: str, rule: Rule) -> Pass:
    return Pass(name, partial(apply_rule, rule))


PASSES = (
    # On stages.
    Pass("prepare", prepare),
    Strategy("specialise", Level.SIZES, specialise),
    Pass("updates", order_updates),
    Pass("bounds", check_reads),  # while each read still stands under the guards of its stage
    Pass("optional", skip_unwanted),
    _rule("windows", anchor_window),
    _rule("networks", use_network),
    _rule("roots", use_roots),
    _rule("limits", put_limit_last),  # before inlining, so that a zero has one sign everywhere
    _rule("decays", use_bounded_exp),
    Strategy("scans", Level.PREFIXES, cut_prefixes),
    Pass("prefixes", scan_prefixes),
    Pass("monoids", make_monoids),  # still before inlining, for its fused multiply-adds
    Pass("prune", inline_on_request),
    Strategy("inline", Level.INLINING, inline_cheap_stages),
    _rule("lanes", narrow_lanes),  # after inlining, which shows what the integers are made of
    _rule("narrow", narrow_sum),
    _rule("quotients", narrow_quotient),
    _rule("reciprocals", use_reciprocal),
    Strategy("states", Level.STAGES, cache_states),
    Strategy("gathers", Level.STAGES, pack_planes),
    Strategy("collapse", Level.STAGES, collapse_axes),
    Strategy("lift", Level.STAGES, hoist_invariants),
    Strategy("chunks", Level.STAGES, cut_reductions),
    Strategy("scatters", Level.STAGES, cut_scatters),
    Strategy("isolate", Level.STAGES, isolate_contractions),
    Strategy("weights", Level.STAGES, prepare_weights),
    Strategy("contractions", Level.TILING, tile_contractions),
    # On scalar loops over logical subscripts.
    Pass("place", place_stages),
    Strategy("outward", Level.NESTS, hoist_independent_loops),
    Strategy("unroll", Level.NESTS, unroll_short_loops),  # fusing joins the copies' loops again
    Strategy("fuse", Level.NESTS, fuse_loops),
    Strategy("carry", Level.NESTS, carry_elements),
    Pass("storage", allocate_locals),
    Pass("reverse", reverse_loops),
    Strategy("partition", Level.ITERATIONS, straighten_subscripts),
    Strategy("rows", Level.ITERATIONS, share_rows),
    Pass("forward", forward_stores),
    Pass("masks", mask_loads),  # once the reads are where they will stay
    Strategy("vectorise", Level.VECTORS, choose_vector_axes),
    Strategy("ahead", Level.VECTORS, distribute_loops),
    Pass("mixed", unshare_mixed_folds),
    Pass("cost", with_cycles),
    Strategy("sweeps", Level.TASKS, interchange_columns),
    Strategy("threads", Level.TASKS, share_outer_loops),
    Pass("parallelise", make_tasks),  # before tiles, so that each task fills its own
    # On offsets.
    Pass("layout", flatten),
    Pass("products", call_micro_kernels),
    Pass("ragged", rebase_ragged_loops),
    Pass("expand", unroll_scheduled_loops),
    Strategy("transposes", Level.TILES, choose_tiles),
    Pass("tiles", settle_tiles),
    Strategy("quads", Level.MEMORY, transpose_in_registers),
    Strategy("streams", Level.MEMORY, stream_outputs),
    Strategy("prefetch", Level.MEMORY, prefetch_streams),
    Pass("sums", block_sums),  # after the transformations that cut loops, as it counts steps
    Pass("primitives", use_primitives),
    Pass("jam", jam_loops),
    Pass("nans", watch_folds),
    # On vectors.
    Pass("widen", widen),
    Pass("sizes", define_sizes),
    Pass("scratch", hoist_allocations),
    Pass("values", name_values),
)
PASS_NAMES = tuple(step.name for step in PASSES)

# What decides a variant's transformations: strategies with a goal, or directives.
Guide = Goal | Sequence[Directive]


def run(plan: Plan, guide: Guide, after: str | None = None, through: str = PASS_NAMES[-1]) -> Plan:
    first = 0 if after is None else PASS_NAMES.index(after) + 1
    for step in PASSES[first : PASS_NAMES.index(through) + 1]:
        if isinstance(step, Pass):
            plan = step.run(plan)
        elif isinstance(guide, Goal):
            plan = step.run(plan, guide)
        elif step is next(x for x in PASSES if isinstance(x, Strategy) and x.level is step.level):
            plan = reduce(follow, (x for x in guide if level_of(x) is step.level), plan)
    return plan
