"""One variant of a kernel on its way from stages to vector code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from npugen.ir.arith.algebra import ZERO, all_of, conjuncts, is_fixed
from npugen.ir.expr import Axis, Component, Expr, Ranked, Read, Turn, Var
from npugen.ir.program import (
    Program,
    Result,
    Stage,
    Tensor,
    map_stage,
    reads,
    shared_turns,
    stage_nodes,
    tensors_read,
    written,
)
from npugen.loops.blocks import replaced
from npugen.loops.nest import Block, Statement
from npugen.runtime.targets import Target


@dataclass(frozen=True)
class Plan:
    """The stages of `program` hold the work until `body` is built from them.

    A `tuned` plan serves only the calls where its `assumptions` hold, and goes before the others
    where `wanted` holds too. With `redoes_folds`, a reordered fold that gives NaN is done again in
    order; any other plan then abandons the call to that one. With `stretches`, the last stride of
    each broadcast input may be 0 as well as 1. `steps` are the transformations so far.
    """

    program: Program
    target: Target
    tuned: bool
    redoes_folds: bool = False
    stretches: bool = False
    assumptions: tuple[Expr, ...] = ()
    wanted: Expr | None = None
    body: Block = ()
    cycles: Expr | None = None
    steps: tuple[Step, ...] = field(default=(), compare=False, repr=False)

    @property
    def facts(self) -> tuple[Expr, ...]:
        return (*(r.condition for r in self.program.requires), *self.assumptions)

    def assuming(self, conditions: Iterable[Expr]) -> Plan:
        added = (part for condition in conditions for part in conjuncts(condition))
        return replace(self, assumptions=tuple(dict.fromkeys((*self.assumptions, *added))))

    def with_stages(self, stages: Iterable[Stage], tensors: Iterable[Tensor] = ()) -> Plan:
        known = {**self.program.tensors, **{tensor.name: tensor for tensor in tensors}}
        return replace(self, program=replace(self.program, stages=tuple(stages), tensors=known))

    def replacing_stage(self, old: Stage, *new: Stage, tensors: Iterable[Tensor] = ()) -> Plan:
        stages = (y for x in self.program.stages for y in (new if x is old else (x,)))
        return self.with_stages(stages, tensors)

    def replacing(self, old: Statement, *new: Statement) -> Plan:
        return replace(self, body=replaced(self.body, old, new))

    def mutable(self, names: Iterable[str]) -> set[str]:
        return {x for x in names if x in self.program.tensors and self.program.tensors[x].mutable}

    def has_named_loops(self, stage: Stage) -> bool:
        """Whether a stage directive needs its loops, or its reads, to stay as they were written."""
        directives = [x for x in self.program.schedule if x.args]
        placed = {x.tensor for x in directives if x.name == "compute_at"}
        for other in self.program.stages if placed else ():
            # A stage that reads a placed one follows it.
            placed.update(written(other) if placed & tensors_read(other) else ())
        return not placed.union(x.tensor for x in directives).isdisjoint(written(stage))

    def is_scheduled(self, stage: Stage) -> bool:
        """Whether the user's schedule names the stage."""
        named = {directive.tensor for directive in self.program.schedule}
        named |= {
            str(d.args[0]) for d in self.program.schedule if d.name == "compute_at" and d.args
        }
        return not named.isdisjoint(written(stage))


@dataclass(frozen=True)
class Step:
    """The transformation `name` was applied to `plan`."""

    name: str
    plan: Plan
    args: tuple[object, ...]
    options: Mapping[str, object]


@dataclass(frozen=True)
class CheckStage(Stage):
    """Its results are pairs: a condition that must hold, and the value that its message shows.

    None is stored, and its axes may depend on each other. An empty message abandons the call.
    """

    messages: tuple[str, ...] = field(default=("",), compare=False)

    @property
    def checks(self) -> Iterator[tuple[Expr, Expr, str]]:
        values = [result.value for result in self.results]
        return zip(values[::2], values[1::2], self.messages, strict=True)


@dataclass(frozen=True)
class Packing(Stage):
    """A copy whose axes run, and are stored, in the order that they are listed in."""


@dataclass(frozen=True)
class Product(Packing):
    """A sum of one element times another, with no more to it, which micro-kernels compute."""


class Tile(Turn):
    """A loop around stages whose turns are independent. Together they cover `whole`.

    With a `divisor`, the turn is the index's quotient by that.
    """

    whole: tuple[Expr, Expr] = (ZERO, ZERO)
    divisor: Expr | None = None


class Phase(Tile):
    """Its turns write neighbouring elements, so it stays inside the loops over tiles."""


def turns_needed(stages: Iterable[Stage], stage: Stage, tensors: Collection[str]) -> int:
    """How many of the loops around `stage`, from the outside, change one of `tensors`."""
    writers = (x for x in stages if stage.turns and any(name in tensors for name in written(x)))
    return max((len(shared_turns(x, stage)) for x in writers), default=0)


def insert_before(stages: list[Stage], stage: Stage, new: Stage) -> None:
    """`new` is in the first few of the loops around `stage`, and goes before the others."""
    at = next(at for at, each in enumerate(stages) if each is stage)
    while at and len(shared_turns(stages[at - 1], stage)) > len(shared_turns(new, stage)):
        at -= 1
    stages.insert(at, new)


def fixed_part(condition: Expr) -> Expr:
    """What the call alone decides of it. A producer may have that much of its reader's `when`."""
    return all_of(filter(is_fixed, conjuncts(condition)))


def has_sort(stage: Stage) -> bool:
    return any(isinstance(node, Ranked) for node in stage_nodes(stage))


def accesses_of(stage: Stage) -> list[Result | Read]:
    return [*(() if isinstance(stage, CheckStage) else stage.results), *reads(stage)]


def all_axes(stage: Stage) -> dict[Var, Axis]:
    """The stage's own axes, and then those of its reductions from the outside in."""
    inner = [node.reduction for node in stage_nodes(stage) if isinstance(node, Component)]
    found = (*stage.axes, *(axis for reduction in reversed(inner) for axis in reduction.axes))
    return {axis.var: axis for axis in found}


def is_rectangular(axis: Axis) -> bool:
    """Whether it runs from 0 to a size that is known when the call starts."""
    return axis.start is ZERO and is_fixed(axis.stop)


def map_program(program: Program, rewrite: Callable[[Expr], Expr]) -> Program:
    return replace(
        program,
        tensors={
            name: replace(tensor, shape=tuple(map(rewrite, tensor.shape)))
            for name, tensor in program.tensors.items()
        },
        requires=tuple(replace(r, condition=rewrite(r.condition)) for r in program.requires),
        stages=tuple(map_stage(stage, rewrite) for stage in program.stages),
    )
