"""Putting the formula of a stage in place of the reads of its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import all_of, call, replace_in, select, simplify
from npugen.ir.expr import Axis, Component, Const, Expr, Read, Reduction, Var, rewriter, walk
from npugen.ir.program import Program, Result, Role, Stage, tensors_in, tensors_read, written
from npugen.loops.nest import twin

# Passes recurse over expressions, so a chain of stages may not grow into one of any depth.
DEEPEST = 40


def expander(program: Program) -> Callable[[Expr], Expr]:
    """A function that writes out the locals in an expression, as far as no reduction is copied."""
    plain = [
        stage
        for stage in program.stages
        if not any(isinstance(n, Component) for n in walk(r.value for r in stage.results))
        and all(program.tensors[name].role is Role.LOCAL for name in written(stage))
        and not any(program.tensors[x].mutable for x in (*written(stage), *tensors_read(stage)))
        and all(isinstance(s, Var) for result in stage.results for s in result.subscripts)
    ]
    steps = [(written(stage), inliner([stage], set())) for stage in reversed(plain)]

    def expand(expr: Expr) -> Expr:
        used = tensors_in(expr)
        for names, step in steps:
            if expr.depth <= DEEPEST and not used.isdisjoint(names):
                expr = step(expr)
                used = tensors_in(expr)
        return expr

    return expand


def definition(value: Expr, program: Program) -> Expr:
    """The formula behind a read, if the tensor has just one and keeps it unrounded."""
    if not isinstance(value, Read) or program.tensors[value.tensor].dtype is not value.dtype:
        return value
    found = [(s, x) for s in program.stages for x in s.results if x.tensor == value.tensor]
    if len(found) != 1 or program.tensors[value.tensor].mutable:
        return value
    ((stage, result),) = found
    indices = [axis.var for axis in stage.axes]
    if list(result.subscripts) != indices:
        return value
    return replace_in(result.value, dict(zip(indices, value.subscripts, strict=True)))


def matches(result: Result, read: Read) -> Expr:
    """When `read` is of an element that `result` assigns."""
    pairs = zip(result.subscripts, read.subscripts, strict=True)
    return all_of(call("eq", got, own) for own, got in pairs if isinstance(own, Const))


def inliner(stages: Sequence[Stage], also_written: set[str]) -> Callable[[Expr], Expr]:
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
            value = piece if value is None else select(matches(result, node), piece, value)
        return value or node

    rewrite = rewriter(rule)
    return lambda expr: simplify(rewrite(expr))


def with_fresh_indices(stage: Stage) -> Stage:
    axes, scope = _bind(stage.axes, Instantiation({}))
    results = tuple(
        Result(result.tensor, tuple(map(scope, result.subscripts)), scope(result.value))
        for result in stage.results
    )
    return replace(stage, axes=axes, results=results, when=scope(stage.when))


class Instantiation:
    """Replaces free variables, and gives each reduction new indices, named after `prefix`."""

    def __init__(self, values: Mapping[Var, Expr], prefix: str = "") -> None:
        self.values, self.prefix = values, prefix
        self._done: dict[Expr, Expr] = dict(values.items())
        self._reductions: dict[Reduction, Reduction] = {}

    def __call__(self, node: Expr) -> Expr:
        if node not in self._done:
            if isinstance(node, Component):
                self._done[node] = replace(node, reduction=self.reduction(node.reduction))
            else:
                self._done[node] = node.with_operands(tuple(map(self, node.operands)))
        return self._done[node]

    def reduction(self, old: Reduction) -> Reduction:
        if old not in self._reductions:
            axes, inner = _bind(old.axes, self)
            values = tuple(map(inner, old.values))
            self._reductions[old] = Reduction(old.reducer, axes, inner(old.when), values)
        return self._reductions[old]


def _bind(axes: tuple[Axis, ...], scope: Instantiation) -> tuple[tuple[Axis, ...], Instantiation]:
    bound = []
    for axis in axes:
        var = twin(axis.var, name=scope.prefix + axis.var.name)
        bound.append(Axis(var, scope(axis.start), scope(axis.stop)))
        scope = Instantiation({**scope.values, axis.var: var}, scope.prefix)
    return tuple(bound), scope
