"""The whole way from typed stages to vector code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from npugen.loops.lanes import rebase_ragged_loops
from npugen.loops.layout import flatten
from npugen.loops.plan import Plan
from npugen.lower.loops.bursts import sum_in_bursts
from npugen.lower.loops.forward import forward_stores
from npugen.lower.loops.fusion import fuse_loops
from npugen.lower.loops.masks import mask_loads
from npugen.lower.loops.nans import watch_folds
from npugen.lower.loops.partition import partition_loops
from npugen.lower.loops.placement import place_stages
from npugen.lower.loops.stencils import share_rows, specialise
from npugen.lower.loops.storage import allocate_locals
from npugen.lower.loops.sums import compensate_sums
from npugen.lower.loops.unroll import unroll_scheduled_loops, unroll_short_loops
from npugen.lower.stages.channels import reduce_channels_first
from npugen.lower.stages.checks import check_reads
from npugen.lower.stages.chunks import cut_reductions, define_sizes
from npugen.lower.stages.collapse import collapse_axes
from npugen.lower.stages.decays import use_decays
from npugen.lower.stages.grouped_axes import join_grouped_axes
from npugen.lower.stages.inline import inline_stages
from npugen.lower.stages.lift import lift_invariants
from npugen.lower.stages.limits import put_limits_last
from npugen.lower.stages.monoids import make_monoids
from npugen.lower.stages.narrow_lanes import narrow_lanes
from npugen.lower.stages.powers import use_roots
from npugen.lower.stages.prepare import prepare
from npugen.lower.stages.quotients import narrow_quotients
from npugen.lower.stages.reciprocals import use_reciprocals
from npugen.lower.stages.small_sums import narrow_sums
from npugen.lower.stages.windows import anchor_windows
from npugen.lower.values import hoist_allocations, name_values
from npugen.lower.vectors.axes import choose_vector_axes
from npugen.lower.vectors.copies import jam_loops
from npugen.lower.vectors.overlap import overlap_rows
from npugen.lower.vectors.planes import write_planes_in_turn
from npugen.lower.vectors.prefetch import add_prefetches
from npugen.lower.vectors.quads import transpose_in_quads
from npugen.lower.vectors.skims import skim_rows
from npugen.lower.vectors.streams import stream_outputs
from npugen.lower.vectors.sweeps import sweep_columns
from npugen.lower.vectors.threads import parallelise
from npugen.lower.vectors.tiles import stage_tiles
from npugen.vectorise.branches import branch_on_size
from npugen.vectorise.extremes import pair_extremes
from npugen.vectorise.packs import pack_stores
from npugen.vectorise.panels import fill_panels
from npugen.vectorise.primitives import use_primitives
from npugen.vectorise.widen import widen


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Plan], Plan]


PASSES = (
    # On stages.
    Pass("prepare", prepare),
    Pass("specialise", specialise),
    Pass("bounds", check_reads),  # while each read still stands under the guards of its stage
    Pass("windows", anchor_windows),
    Pass("roots", use_roots),
    Pass("limits", put_limits_last),  # before inlining, so that a zero has one sign everywhere
    Pass("decays", use_decays),
    Pass("monoids", make_monoids),  # still before inlining, for its fused multiply-adds
    Pass("inline", inline_stages),
    Pass("lanes", narrow_lanes),  # after inlining, which shows what the integers are made of
    Pass("narrow", narrow_sums),
    Pass("quotients", narrow_quotients),
    Pass("reciprocals", use_reciprocals),
    Pass("grouped", join_grouped_axes),
    Pass("channels", reduce_channels_first),
    Pass("collapse", collapse_axes),
    Pass("lift", lift_invariants),
    Pass("chunks", cut_reductions),
    # On scalar loops over logical subscripts.
    Pass("place", place_stages),
    Pass("unroll", unroll_short_loops),  # before fusing, which joins the copies' loops again
    Pass("fuse", fuse_loops),
    Pass("storage", allocate_locals),
    Pass("partition", partition_loops),  # after fusing, as the pieces line up with nothing
    Pass("rows", share_rows),
    Pass("forward", forward_stores),
    Pass("masks", mask_loads),  # once the reads are where they will stay
    Pass("vectorise", choose_vector_axes),
    Pass("sweeps", sweep_columns),
    Pass("parallelise", parallelise),  # before tiles, so that each task fills its own
    # On offsets.
    Pass("layout", flatten),
    Pass("ragged", rebase_ragged_loops),
    Pass("tiles", stage_tiles),
    Pass("quads", transpose_in_quads),
    Pass("planes", write_planes_in_turn),
    Pass("expand", unroll_scheduled_loops),
    Pass("streams", stream_outputs),
    Pass("prefetch", add_prefetches),
    Pass("panels", fill_panels),
    Pass("sums", compensate_sums),  # after the passes that cut loops, as it counts their steps
    Pass("bursts", sum_in_bursts),
    Pass("skims", skim_rows),
    Pass("primitives", use_primitives),
    Pass("jam", jam_loops),
    Pass("overlap", overlap_rows),
    Pass("nans", watch_folds),
    Pass("widen", widen),
    Pass("extremes", pair_extremes),
    Pass("branches", branch_on_size),
    Pass("packs", pack_stores),
    Pass("sizes", define_sizes),
    Pass("scratch", hoist_allocations),
    Pass("values", name_values),
)
PASS_NAMES = tuple(step.name for step in PASSES)


def passes(after: str | None = None, through: str = PASS_NAMES[-1]) -> tuple[Pass, ...]:
    first = 0 if after is None else PASS_NAMES.index(after) + 1
    return PASSES[first : PASS_NAMES.index(through) + 1]


def run(plan: Plan, steps: Iterable[Pass]) -> Plan:
    for step in steps:
        plan = step.run(plan)
    return plan
