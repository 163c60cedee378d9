"""Which stages dissolve into their readers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from npugen.ir.arith.algebra import all_of, call, select, simplify
from npugen.ir.arith.polynomial import slope
from npugen.ir.costs import cycles_of
from npugen.ir.expr import TRUE, Axis, Call, Component, Const, Expr, Kind, Read, Var, rewriter, walk
from npugen.ir.program import Program, Result, Role, Stage
from npugen.loops.plan import CheckStage, Plan, map_stage, reads, tensors_read, written
from npugen.lower.refusals import refuse
from npugen.lower.stages.prepare import Instantiation

# Up to this many cycles a vector, computing a value again beats storing and loading it.
_CHEAP = 2.5
# Passes recurse over expressions, so a chain of stages may not grow into one of any depth.
_DEEPEST, _DEEPEST_ON_REQUEST = 40, 120


def inline_stages(plan: Plan) -> Plan:
    asked = {d.tensor: d for d in plan.program.schedule if d.name == "compute_inline"}
    kept: list[Stage] = []
    pending = _live(plan)
    while pending:
        stage, *pending = pending
        results = (plan.program.tensors.get(name) for name in written(stage))
        if not all(tensor and tensor.role is Role.LOCAL for tensor in results):
            kept.append(stage)
            continue
        request = next((asked[name] for name in written(stage) if name in asked), None)
        if request and _depth(stage) > _DEEPEST_ON_REQUEST:
            problem = "so many stages are inlined into each other that the formula is too deep"
            raise refuse(request, problem, "leave this stage to be scheduled automatically")
        readers = [x for x in pending if not tensors_read(x).isdisjoint(written(stage))]
        if request or (_depth(stage) <= _DEEPEST and _pays(plan, stage, readers)):
            rewrite = _inliner([stage], {name for x in kept + pending for name in written(x)})
            inlined = {id(reader): map_stage(reader, rewrite) for reader in readers}
            pending = [inlined.get(id(other), other) for other in pending]
        else:
            kept.append(stage)
    return plan.with_stages(kept)


def _depth(stage: Stage) -> int:
    return max(result.value.depth for result in stage.results)


def expander(program: Program) -> Callable[[Expr], Expr]:
    """A function that writes out the locals in an expression, as far as no reduction is copied."""
    plain = [
        stage
        for stage in program.stages
        if not any(isinstance(n, Component) for n in walk(r.value for r in stage.results))
        and all(program.tensors[name].role is Role.LOCAL for name in written(stage))
        and all(isinstance(s, Var) for result in stage.results for s in result.subscripts)
    ]
    steps = [(written(stage), _inliner([stage], set())) for stage in reversed(plain)]

    def expand(expr: Expr) -> Expr:
        used = {node.tensor for node in walk([expr]) if isinstance(node, Read)}
        for names, step in steps:
            if expr.depth <= _DEEPEST and not used.isdisjoint(names):
                expr = step(expr)
                used = {node.tensor for node in walk([expr]) if isinstance(node, Read)}
        return expr

    return expand


def _live(plan: Plan) -> list[Stage]:
    """The stages without the results that nothing needs. A scheduled stage stays whole."""
    needed = {tensor.name for tensor in plan.program.with_role(Role.OUTPUT)}
    live: list[Stage] = []
    for stage in reversed(plan.program.stages):
        results = tuple(result for result in stage.results if result.tensor in needed)
        if isinstance(stage, CheckStage) or (results and plan.is_scheduled(stage)):
            results = stage.results
        if results:
            live.insert(0, replace(stage, results=results))
            needed.update(read.tensor for read in reads(live[0]))
    return live


def _matches(result: Result, read: Read) -> Expr:
    """When `read` is of an element that `result` assigns."""
    pairs = zip(result.subscripts, read.subscripts, strict=True)
    return all_of(call("eq", got, own) for own, got in pairs if isinstance(own, Const))


def _inliner(stages: Sequence[Stage], also_written: set[str]) -> Callable[[Expr], Expr]:
    # Results read at the same place share one instance, and with it their reductions.
    instances: dict[frozenset[tuple[Var, Expr]], Instantiation] = {}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        value: Expr | None = node if node.tensor in also_written else None
        for result in (r for stage in stages for r in stage.results if r.tensor == node.tensor):
            pairs = zip(result.subscripts, node.subscripts, strict=True)
            place = {own: got for own, got in pairs if isinstance(own, Var)}
            instance = Instantiation(place, prefix=f"{result.tensor}.")
            piece = instances.setdefault(frozenset(place.items()), instance)(result.value)
            value = piece if value is None else select(_matches(result, node), piece, value)
        return value or node

    rewrite = rewriter(rule)
    return lambda expr: simplify(rewrite(expr))


def _pays(plan: Plan, stage: Stage, readers: Sequence[Stage]) -> bool:
    if plan.is_scheduled(stage):
        return False
    uses: dict[tuple[int, tuple[Expr, ...]], bool] = {}
    for at, reader in enumerate(readers):
        for read, axes in _reads_in_place(reader):
            for result in (r for r in stage.results if r.tensor == read.tensor):
                match = _matches(result, read)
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
    # Passes over a row that each need several loads do better to share one stored row.
    loads = sum(isinstance(node, Read) and bool(node.free) for node in values)
    is_plain = all(isinstance(x, Var) for _, place in uses for x in place)
    if loads > 1 and is_plain and len({at for at, _ in uses}) > 1 and not plan.chunked:
        return False
    return cycles <= _CHEAP or (len(uses) == 1 and _is_one_to_one(next(iter(uses))[1]))


@lru_cache(maxsize=1 << 12)
def is_indexing(node: Expr) -> bool:
    on_indices = not node.dtype.is_float and not isinstance(node, Read | Component)
    return on_indices and all(map(is_indexing, node.operands))


def _only_moves(node: Expr) -> bool:
    return not isinstance(node, Call) or node.op == "select" or is_indexing(node)


def _is_one_to_one(subscripts: Iterable[Expr]) -> bool:
    for subscript in subscripts:
        indices = [var for var in subscript.free if var.kind is Kind.INDEX]
        slopes = [slope(subscript, var) for var in indices]
        # `i * N + j` visits each element once, and `i + j` does not.
        if None in slopes or len(set(slopes)) < len(slopes):
            return False
    return True


def _reads_in_place(stage: Stage) -> Iterable[tuple[Read, tuple[Axis, ...]]]:
    limits = [limit for axis in stage.axes for limit in (axis.start, axis.stop)]
    pending = [(expr, stage.axes) for expr in (*limits, *(r.value for r in stage.results))]
    seen = set(pending)
    for node, axes in pending:
        if isinstance(node, Read):
            yield node, axes
        inner = axes + node.reduction.axes if isinstance(node, Component) else axes
        new = [item for operand in node.operands if (item := (operand, inner)) not in seen]
        seen.update(new)
        pending += new
