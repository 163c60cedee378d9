"""Builds candidates, checks them against the reference, and times them beside the default."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from random import Random
from typing import Any

import npugen
from npugen.build import build
from npugen.ir.program import Schedule
from npugen.spec import Operator, Specs
from npugen.spec.source import Text
from npugen.workflows.samples import Case, Sampler
from npugen.workflows.settings import as_operator
from npugen.workflows.timing import median_seconds
from npugen.workflows.tolerance import Expectation
from npugen.workflows.tune.candidates import Candidate, Space

_IN_A_ROUND = 6
_TURNS, _TURNS_TO_CONFIRM = 7, 31
_SECONDS_A_TURN = 0.004
# One that is this much slower in its first turn gets no other.
_HOPELESS = 0.6
# To win, a schedule must be this much faster in three turns of four.
_LEAST_GAIN = 1.02

Call = Callable[[], Any]


class Search:
    """For the one call `case`."""

    def __init__(self, sampler: Sampler, case: Case, specs: Specs, folder: Path) -> None:
        self.sampler, self.case, self.reducers = sampler, case, specs.reducers
        self.folders = (folder / str(number) for number in count())
        self.alone = replace(as_operator(sampler, "default"), tuned=None)
        inputs = sampler.operator.input_defaults | case.inputs
        self.expectation = Expectation(sampler.program, inputs, case.attrs)
        started = time.monotonic()
        (self.default,) = self._built([self.alone])
        self.build_seconds = time.monotonic() - started
        self.tried = self.wrong = 0

    def best(self, space: Space, deadline: float, progress: Callable[[], None]) -> Candidate | None:
        """Climbs from the best so far, and leaves the time that confirming it will take."""
        speeds: dict[Candidate, float] = {}
        random, round_seconds = Random(0), 0.0
        first = space.first()
        neighbours: dict[Candidate, Iterator[Candidate]] = {}
        while (started := time.monotonic()) + round_seconds + 2 * self.build_seconds < deadline:
            ranked = sorted(speeds, key=speeds.__getitem__, reverse=True)
            near = (neighbours.setdefault(x, space.near(x, random)) for x in ranked)
            fresh = _unseen(chain(first, chain.from_iterable(near)), set(speeds))
            if not (batch := list(islice(fresh, _IN_A_ROUND))):
                break
            speeds |= zip(batch, map(self._speed, self._built_alone(batch)), strict=True)
            round_seconds = time.monotonic() - started
            progress()
        best = max(speeds, key=speeds.__getitem__, default=None)
        return best if best and speeds[best] > _LEAST_GAIN else None

    def confirmed(self, schedule: Schedule) -> float | None:
        """The speedup of the kernel that `build` will make with it, if that is beyond noise."""
        (call,) = self._built([replace(self.alone, tuned=Text(str(schedule)))])
        ratios = (
            [self._turn(call) for _ in range(_TURNS_TO_CONFIRM)] if self._is_right(call) else [0]
        )
        is_clear = sorted(ratios)[len(ratios) // 4] > _LEAST_GAIN
        return statistics.median(ratios) if is_clear else None

    def _built_alone(self, candidates: Sequence[Candidate]) -> list[Call]:
        """With no other variant but the plainest, each compiles in a fraction of the time."""
        operators = []
        for number, candidate in enumerate(candidates):
            blocks = Schedule("tuned", candidate.directives), Schedule("general", ())
            text = "\n".join(map(str, (*self.sampler.program.schedule, *blocks)))
            operators.append(replace(self.alone, name=f"candidate_{number}", schedule=Text(text)))
        return self._built(operators)

    def _built(self, operators: Sequence[Operator]) -> list[Call]:
        specs = Specs({operator.name: operator for operator in operators}, self.reducers)
        library, arguments = npugen.load(build(specs, next(self.folders)).folder), self._arguments
        return [functools.partial(library[x.name], **arguments) for x in operators]

    @functools.cached_property
    def _arguments(self) -> dict[str, Any]:
        return self.case.arguments()

    def _speed(self, call: Call) -> float:
        """The default's time over its own."""
        if not self._is_right(call):
            self.wrong += 1
            return 0.0
        self.tried += 1
        ratios = [self._turn(call)]
        ratios += (self._turn(call) for _ in range(_TURNS - 1 if ratios[0] > _HOPELESS else 0))
        return statistics.median(ratios)

    def _turn(self, call: Call) -> float:
        default, own = (median_seconds(x, _SECONDS_A_TURN, 3) for x in (self.default, call))
        return default / own

    def _is_right(self, call: Call) -> bool:
        results = call()
        outputs = results if isinstance(results, tuple) else (results,)
        return not any(
            self.expectation.mismatch(name, self.case.logical(name, actual), expected)
            for (name, expected), actual in zip(
                self.expectation.outputs.items(), outputs, strict=True
            )
        )


def _unseen(candidates: Iterator[Candidate], seen: set[Candidate]) -> Iterator[Candidate]:
    for candidate in candidates:
        if candidate not in seen:
            seen.add(candidate)
            yield candidate
