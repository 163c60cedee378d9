"""Finds a faster schedule for given sizes, and keeps it in a file beside the spec."""

from __future__ import annotations

import itertools
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from npugen.ir import BinaryPlan
from npugen.ir.expr import BATCH_SIZE, Kind
from npugen.ir.grid import Precision
from npugen.ir.program import Schedule
from npugen.ir.reference import Evaluation
from npugen.lower.tuned import formula_digest, tuned_schedules
from npugen.runtime.cpu import usable_targets
from npugen.runtime.errors import NpugenError
from npugen.runtime.targets import TARGETS
from npugen.spec import Report, Specs
from npugen.workflows.samples import Sampler
from npugen.workflows.settings import Settings, call_sampled, shaping_names
from npugen.workflows.timing import median_seconds
from npugen.workflows.tune.candidates import Space
from npugen.workflows.tune.search import Search
from npugen.workflows.validate import Validation
from npugen.workflows.written import is_users, write_spec

_COMMAND = "tune"
_TIMED_SECONDS = 0.1


@dataclass(frozen=True)
class Outcome:
    """`path` is None if the default stays. `wrong` schedules differed from the reference."""

    op: str
    tried: int
    wrong: int
    default_seconds: float
    speedup: float = 1.0
    path: Path | None = None


def tune_operators(
    validation: Validation,
    settings: Settings,
    column: int,
    seconds: float,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Outcome]:
    """Spends about `seconds` on each. Every file and size is checked before any of that."""
    samplers = [_sampler(plan, column, validation.specs) for plan in validation.plans.values()]
    settings.check(samplers)
    for sampler in samplers:
        _check_sizes(sampler, settings)
    started, total = time.monotonic(), round(seconds * len(samplers))

    def report() -> None:
        progress(min(round(time.monotonic() - started), total), total)

    return [_tune(x, validation, settings, time.monotonic() + seconds, report) for x in samplers]


def _sampler(plan: BinaryPlan, column: int, specs: Specs) -> Sampler:
    """For the column whose binary serves the one that was asked for."""
    operator = plan.operator
    if column > len(operator.columns):
        raise NpugenError(f"{operator.name} has no column {column}")
    if (path := operator.tuned_path) and is_users(path, _COMMAND):
        raise NpugenError(f"{path} is not npugen's, or has changed since npugen wrote it; move it")
    return Sampler(operator, operator.columns[plan.binaries[column - 1] - 1], specs.reducers)


def _check_sizes(sampler: Sampler, settings: Settings) -> None:
    if missing := [name for name in shaping_names(sampler) if not settings.sizes.get(name)]:
        options = " ".join(f"--size {name}=..." for name in missing)
        raise NpugenError(f"{sampler.operator.name} needs each size, and above 0: add {options}")


def _tune(
    sampler: Sampler,
    validation: Validation,
    settings: Settings,
    deadline: float,
    progress: Callable[[], None],
) -> Outcome:
    operator, program, target = sampler.operator, sampler.program, usable_targets()[0]
    case = settings.draw(sampler)
    call = Evaluation(program, Precision())
    call.bind(operator.input_defaults | case.inputs, case.attrs)
    sizes = {x: int(n) for x, n in call.variables.items() if x.kind is Kind.SIZE}
    if not any(tensor.is_batched for tensor in program.arguments):
        del sizes[BATCH_SIZE]
    space = Space(program, TARGETS[target], sizes, case.attrs)
    with tempfile.TemporaryDirectory(prefix="npugen-tune-") as folder:
        search = Search(sampler, case, validation.specs, Path(folder))
        call_sampled(search.default, case)
        usual = median_seconds(search.default, _TIMED_SECONDS, least_calls=3)
        best = search.best(space, deadline, progress)
        schedule = best and Schedule(
            "tuned", best.directives, target, None, formula_digest(program)
        )
        speedup = schedule and search.confirmed(schedule)
    outcome = Outcome(operator.name, search.tried, search.wrong, usual)
    if not (schedule and speedup):
        return outcome
    return replace(outcome, speedup=speedup, path=_keep(validation.plans[operator.name], schedule))


def _keep(plan: BinaryPlan, new: Schedule) -> Path:
    """It takes the place of one for the same calls, and of those for earlier formulas."""
    formulas = {formula_digest(program) for program in plan.programs}
    path = plan.operator.tuned_path
    assert path is not None

    def calls(schedule: Schedule) -> object:
        fixed = [x for x in schedule.directives if x.name == "prefer"]
        return schedule.target, schedule.formula, fixed

    earlier = tuned_schedules(plan.operator, Report())
    kept = [x for x in earlier if x.formula in formulas and calls(x) != calls(new)]
    named = (replace(x, variant=f"tuned_{n}") for n, x in zip(itertools.count(1), [*kept, new]))
    write_spec(path, _COMMAND, "\n\n".join(map(str, named)) + "\n")
    return path
