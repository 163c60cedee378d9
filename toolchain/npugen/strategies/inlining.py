"""Which stages dissolve into their readers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile

from npugen.ir.arith.algebra import has_data
from npugen.ir.arith.polynomial import slope
from npugen.ir.costs import cycles_of, is_indexing
from npugen.ir.expr import TRUE, Call, Component, Const, Expr, Kind, Read, Var, walk
from npugen.ir.places import evaluations, outermost_folds
from npugen.ir.program import Stage, tensors_read, written
from npugen.loops.contraction import contractions
from npugen.loops.plan import Plan
from npugen.passes.substitution import DEEPEST, matches
from npugen.schedule.inline import depth_of, inline, is_local, readers_of
from npugen.schedule.transformation import attempt
from npugen.strategies.goal import Goal
from npugen.strategies.weights import is_on_weights

# Up to this many cycles a vector, computing a value again beats storing and loading it.
_CHEAP = 2.5


def inline_cheap_stages(plan: Plan, goal: Goal) -> Plan:
    for back in range(-len(plan.program.stages), 0):
        stage = plan.program.stages[back]
        is_open = is_local(plan, stage) and not plan.is_scheduled(stage)
        is_open = is_open and not plan.mutable(written(stage))
        if is_open and depth_of(stage) <= DEEPEST and _is_wanted(plan, stage, goal):
            plan = attempt(inline, plan, stage)
    return plan


def _is_wanted(plan: Plan, stage: Stage, goal: Goal) -> bool:
    readers = readers_of(plan, stage)
    if not goal.products:
        return _pays(stage, readers, goal)
    # The readers of a reduction join its tiles instead.
    if outermost_folds(stage) or (goal.prepared and is_on_weights(plan.program, stage)):
        return False
    is_operand = all(_is_operand(stage, reader) for reader in readers)
    return is_operand or _waits_for_a_row(plan, stage) or _pays(stage, readers, goal)


def _is_operand(stage: Stage, reader: Stage) -> bool:
    """Whether it is one of the large operands of a contraction, which computes them in tiles."""
    for found in contractions(reader):
        depth = {axis.var for axis in found.depth}
        reads = (
            x for x in walk([found.fold]) if isinstance(x, Read) and x.tensor in written(stage)
        )
        if any(depth & x.free and x.free - depth for x in reads):
            return True
    return False


def _waits_for_a_row(plan: Plan, stage: Stage) -> bool:
    """True of `exp(z[i, j] - peak[i])` after a contraction, which no tile can compute."""
    products: set[str] = set()
    reduced: set[str] = set()
    for earlier in takewhile(lambda x: x is not stage, plan.program.stages):
        if any(contractions(earlier)):
            products.update(written(earlier))
        elif tensors_read(earlier) & products:
            (reduced if outermost_folds(earlier) else products).update(written(earlier))
    return all(tensors_read(stage) & names for names in (products, reduced))


def _pays(stage: Stage, readers: Sequence[Stage], goal: Goal) -> bool:
    uses: dict[tuple[int, tuple[Expr, ...]], bool] = {}
    for at, reader in enumerate(readers):
        for read, axes in ((x, its.axes) for x, its in evaluations(reader) if isinstance(x, Read)):
            for result in (r for r in stage.results if r.tensor == read.tensor):
                match = matches(result, read)
                if not isinstance(match, Const):
                    return False
                if match is TRUE:
                    pairs = zip(result.subscripts, read.subscripts, strict=True)
                    place = tuple(got for own, got in pairs if isinstance(own, Var))
                    repeats = not all(axis.var in read.free for axis in axes)
                    uses[at, place] = uses.get((at, place), False) or repeats
    values = list(walk(result.value for result in stage.results))
    if any(isinstance(node, Component) for node in values):
        cycles = float("inf")
    elif not stage.axes and not any(isinstance(node, Read) for node in values):
        return True
    else:
        cycles = sum(cycles_of(node) for node in values if not is_indexing(node))
    if any(uses.values()):
        return cycles < float("inf") and all(map(_only_moves, values))
    # In a recurrence, it could no longer be vectorised along the axis that the turns take.
    if cycles == float("inf") and any(len(x.turns) > len(stage.turns) for x in readers):
        return False
    # Passes over a row that each need several loads do better to share one stored row.
    loads = sum(isinstance(node, Read) and bool(node.free) for node in values)
    is_plain = all(isinstance(x, Var) for _, place in uses for x in place)
    by_rows = all({*place[:1]} <= {x.var for x in readers[at].axes} for at, place in uses)
    is_row = is_plain and (by_rows or len(stage.axes) < 2) and not goal.chunked
    if loads > 1 and is_row and len({at for at, _ in uses}) > 1:
        return False
    return cycles <= _CHEAP or (len(uses) == 1 and _is_one_to_one(next(iter(uses))[1]))


def _only_moves(node: Expr) -> bool:
    """True of a padding or a transposition, and not of a gather."""
    if isinstance(node, Read):
        return not any(map(has_data, node.subscripts))
    return not isinstance(node, Call) or node.op == "select" or is_indexing(node)


def _is_one_to_one(subscripts: Iterable[Expr]) -> bool:
    for subscript in subscripts:
        indices = [var for var in subscript.free if var.kind is Kind.INDEX]
        slopes = [slope(subscript, var) for var in indices]
        # `i * N + j` visits each element once, and `i + j` does not.
        if None in slopes or len(set(slopes)) < len(slopes):
            return False
    return True
