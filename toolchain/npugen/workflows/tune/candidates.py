"""The schedules worth timing: what the strategies choose for other goals, and changes to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from random import Random
from typing import Any

import numpy as np

from npugen.ir.arith.algebra import all_of, call, product
from npugen.ir.expr import BATCH_SIZE, OUTER_SIZE, Kind, Var
from npugen.ir.program import Directive, Program, stage_nodes
from npugen.loops.arguments import AttrValue
from npugen.loops.blocks import loops
from npugen.loops.nest import Block, Mode
from npugen.lower.merging import mergeable_sizes
from npugen.lower.pipeline import PASS_NAMES, PASSES, Pass
from npugen.lower.variants import starting_plan
from npugen.passes.prepare import prepare
from npugen.runtime.targets import Target
from npugen.schedule.conditions import format_fixed
from npugen.schedule.directives import directive_of, follow
from npugen.schedule.handles import named_loops
from npugen.schedule.transformation import Illegal, Level
from npugen.schedule.vectorize import can_jam
from npugen.spec.diagnostics import SpecError
from npugen.strategies.goal import Goal
from npugen.strategies.sizes import step_attributes

# The transformations whose numbers say how much at a time, and not where.
_SCALED = ("vectorize", "unroll_and_jam", "interleave", "interchange", "cache_strips")
_NEVER_DROPPED = ("vectorize", "parallel", "specialize")
_JAMS = (2, 4)

Directives = tuple[Directive, ...]


@dataclass(frozen=True)
class Candidate:
    """`steps` has the directives of each strategy, by its name."""

    goal: Goal = field(compare=False)
    steps: dict[str, Directives] = field(compare=False)
    directives: Directives
    nest: Block = field(compare=False)


class Space:
    """The schedules of `program` for calls with these sizes and attributes."""

    def __init__(
        self, program: Program, target: Target, sizes: Mapping[Var, int], attrs: Mapping[str, Any]
    ) -> None:
        self.start = starting_plan(program, target, "tuned")
        prepared = prepare(self.start)
        # The caller may pass any of these as 1 and its neighbour as their product.
        merged = {size for pair in mergeable_sizes(program) for size in pair}
        used = dict.fromkeys(x for stage in prepared.program.stages for x in stage_nodes(stage))
        self.attrs = {
            x: int(np.ravel(attrs[x.attr])[x.position])
            for x in used
            if isinstance(x, AttrValue) and x.kind is Kind.SMALL
        }
        self.sizes = {x: n for x, n in sizes.items() if x not in {*merged, BATCH_SIZE}}
        self.steps = tuple((x, self.attrs[x]) for x in step_attributes(prepared.program))  # type: ignore[index]
        products = [[x] for x in self.sizes] + [[x for x in sizes if x in merged]]
        products += [[BATCH_SIZE, OUTER_SIZE]] if BATCH_SIZE in sizes else []
        tests = (call("eq", product(x), math.prod(sizes.get(v, 1) for v in x)) for x in products)
        wanted = all_of([*tests, *(call("eq", *pair) for pair in self.attrs.items())])
        self.prefer = Directive("", "prefer", (format_fixed(prepared, wanted),))

    def first(self) -> Iterator[Candidate]:
        """What the strategies choose, with and without knowing the sizes."""
        for fixed in ((*self.attrs.items(), *self.sizes.items()), self.steps):
            usual = Goal(fixed=fixed, dense=True)
            goals = [usual, replace(usual, rows=4), replace(usual, chunked=True)]
            for candidate in self._planned(usual, {}):
                vectors = (x for x in loops(candidate.nest) if x.mode is Mode.VECTOR)
                goals += (replace(usual, short=frozenset({x.extent})) for x in vectors)
            yield from (candidate for goal in goals for candidate in self._planned(goal, {}))

    def near(self, candidate: Candidate, random: Random) -> Iterator[Candidate]:
        """With one directive changed, added or left out. Later strategies then choose anew."""
        names = list(candidate.steps)
        edits = [(x, new) for x in names for new in _changed(candidate.steps[x])]
        edits += [("vectorise", new) for new in _with_jams(candidate)]
        random.shuffle(edits)
        for name, new in edits:
            earlier = {x: candidate.steps[x] for x in names[: names.index(name)]}
            yield from self._planned(candidate.goal, earlier | {name: new})

    def _planned(self, goal: Goal, given: Mapping[str, Directives]) -> Iterator[Candidate]:
        """Nothing if a directive does not fit."""
        plan, steps, nest = self.start, {}, self.start.body
        for step in PASSES[: PASS_NAMES.index("nans")]:
            done = len(plan.steps)
            if isinstance(step, Pass):
                plan = step.run(plan)
                continue
            try:
                known = given.get(step.name)
                plan = step.run(plan, goal) if known is None else reduce(follow, known, plan)
            except (SpecError, Illegal):
                return
            steps[step.name] = tuple(map(directive_of, plan.steps[done:]))
            nest = plan.body if step.level is Level.VECTORS else nest
        yield Candidate(goal, steps, (*chain(*steps.values()), self.prefer), nest)


def _changed(directives: Directives) -> Iterator[Directives]:
    if len(directives) > 1 and all(x.name not in _NEVER_DROPPED for x in directives):
        yield ()
    for at, directive in enumerate(directives):
        others = [] if directive.name in _NEVER_DROPPED else [()]
        for new in (*others, *((x,) for x in _rescaled(directive))):
            yield (*directives[:at], *new, *directives[at + 1 :])


def _rescaled(directive: Directive) -> Iterator[Directive]:
    if directive.name == "vectorize":
        options = (((("copies", n),) if n > 1 else ()) for n in (1, 2, 3, 4, 8))
        yield from (replace(directive, options=x) for x in options if x != directive.options)
    elif directive.name in _SCALED:
        loop, count, *rest = directive.args
        for new in dict.fromkeys((int(count) // 2, int(count) * 2, int(count) * 3 // 2)):
            yield replace(directive, args=(loop, new, *rest))


def _with_jams(candidate: Candidate) -> Iterator[Directives]:
    """Each loop around other loops, a few iterations at a time."""
    for name, loop in named_loops(candidate.nest).items():
        for copies in _JAMS if any(loops(loop.body)) and can_jam(loop) else ():
            jam = Directive("", "unroll_and_jam", (name, copies))
            yield (*candidate.steps["vectorise"], jam)
