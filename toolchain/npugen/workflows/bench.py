"""Times each column of an operator on sampled inputs, in the cache and far beyond it."""

from __future__ import annotations

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import npugen
from npugen.build import build
from npugen.spec import Column, Operator, Specs
from npugen.workflows.samples import Sampler
from npugen.workflows.settings import Settings, as_operator, call_sampled, shaping_names
from npugen.workflows.timing import median_seconds

# Sizes grow until a call moves each of these many bytes in turn, or becomes too slow.
_GOALS = (1 << 20, 128 << 20)
_SLOW_SECONDS = 0.1
_MOST_DOUBLINGS = 48
_TIMED_SECONDS = 0.2


@dataclass(frozen=True)
class Timing:
    """The median call, which allocates its outputs. Each tensor's bytes count once."""

    operator: Operator
    column: Column
    shapes: dict[str, tuple[int, ...]]
    attrs: dict[str, Any]
    seconds: float
    bytes_read: int
    bytes_written: int

    @property
    def bytes(self) -> int:
        return self.bytes_read + self.bytes_written


def time_kernels(
    specs: Specs,
    settings: Settings,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Timing]:
    """Builds in a temporary folder. Compiling and timing each count as half of the progress."""
    samplers = [
        Sampler(operator, column, specs.reducers)
        for operator in specs.operators.values()
        for column in operator.columns
    ]
    settings.check(samplers)
    alone = [as_operator(x, f"{x.operator.name}_{x.column.number}") for x in samplers]
    timings: list[Timing] = []
    with tempfile.TemporaryDirectory(prefix="npugen-bench-") as folder:
        columns = Specs({operator.name: operator for operator in alone}, specs.reducers)
        build(columns, folder, progress=lambda done, total: progress(done, 2 * total))
        library = npugen.load(folder)
        for done, (sampler, operator) in enumerate(zip(samplers, alone, strict=True), 1):
            timings += _time_column(library[operator.name], sampler, settings)
            progress(len(samplers) + done, 2 * len(samplers))
    return timings


def _time_column(
    kernel: Callable[..., Any], sampler: Sampler, settings: Settings
) -> Iterator[Timing]:
    names = shaping_names(sampler)
    free = {name: 8 for name in reversed(names) if name not in settings.sizes}
    goals, turns = list(_GOALS), itertools.cycle(free)
    for doublings_left in reversed(range(_MOST_DOUBLINGS)):
        call, trial = _try_call(kernel, sampler, settings, free)
        is_last = not free or not doublings_left or trial.seconds > _SLOW_SECONDS
        if is_last or trial.bytes >= goals[0]:
            yield replace(trial, seconds=median_seconds(call, _TIMED_SECONDS, least_calls=3))
            goals = [goal for goal in goals if goal > trial.bytes]
        if is_last or not goals:
            return
        free[next(turns)] *= 2


def _try_call(
    kernel: Callable[..., Any], sampler: Sampler, settings: Settings, free: Mapping[str, int]
) -> tuple[Callable[[], Any], Timing]:
    case = settings.draw(sampler, free)
    call = functools.partial(kernel, **case.arguments())
    results = call_sampled(call, case)
    outputs = results if isinstance(results, tuple) else (results,)
    return call, Timing(
        sampler.operator,
        sampler.column,
        shapes={name: x.shape for name, x in case.inputs.items()},
        attrs=case.attrs,
        seconds=median_seconds(call, 0),
        bytes_read=sum(x.nbytes for x in case.inputs.values()),
        bytes_written=sum(
            y.data.nbytes if isinstance(y, npugen.Tensor) else y.nbytes for y in outputs
        ),
    )
