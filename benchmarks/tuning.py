"""What `npugen tune` gains on each case in the cache, on one thread."""

import argparse
import functools
import os
import shutil
import statistics
from dataclasses import replace
from multiprocessing import Pool, current_process
from pathlib import Path

import npugen
from benchmarks import tables
from benchmarks.allocator import GENERATED
from benchmarks.builds import Build, specs
from benchmarks.inputs import placed
from benchmarks.options import parse_with_cases
from benchmarks.sample import take_turns
from benchmarks.settings import sampled
from benchmarks.workloads import WORKLOADS
from npugen.spec import Report, Specs
from npugen.spec.load import read_specs
from npugen.spec.source import Text
from npugen.workflows.tune import tune_operators
from npugen.workflows.validate import check_specs

FOLDER = GENERATED / "tuning"


def take_a_core() -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(current_process().name.rpartition("-")[2]) % len(cores)]})
    npugen.set_num_threads(1)


def search(case: str, seconds: float) -> None:
    """On a copy of the spec, as the winner is written beside it."""
    sampler, settings = sampled(case)
    name, source = sampler.operator.name, sampler.operator.place.source
    assert source is not None
    shutil.rmtree(FOLDER / case, ignore_errors=True)
    (FOLDER / case).mkdir(parents=True)
    copy = read_specs([shutil.copy(source.path, FOLDER / case)], Report()).operators[name]
    alone = Specs({name: replace(copy, columns=sampler.operator.columns)}, specs().reducers)
    (outcome,) = tune_operators(check_specs(alone, Report()).checked(), settings, 1, seconds)
    print(f"{case}: {outcome.tried} schedules timed, and {outcome.wrong} wrong", flush=True)


def gain(case: str, schedule: Path) -> float:
    """Timed afresh, on the benchmark's own inputs."""
    inputs = [*map(placed, WORKLOADS[case].draw("cache"))]
    default, tuned = (Build(WORKLOADS[case], inputs, x) for x in (FOLDER, FOLDER / case))
    tuned.spec = replace(tuned.spec, tuned=Text(schedule.read_text()))
    before, after = take_turns([x.make().bind(inputs) for x in (default, tuned)], 1.0)
    return statistics.median(old / new for old, new in zip(before, after, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each search")
    parser.add_argument("--no-search", action="store_true", help="time the last winners again")
    options = parse_with_cases(parser, WORKLOADS)
    cases = options.cases
    with Pool(len(os.sched_getaffinity(0)), take_a_core) as pool:
        searched = [] if options.no_search else cases
        pool.map(functools.partial(search, seconds=options.seconds), searched, 1)
    npugen.set_num_threads(1)
    print(tables.head(["Case", "Speed"]))
    gains = []
    for case in cases:
        winner = next((FOLDER / case).glob("*.schedule"), None)
        gains.append(gain(case, winner) if winner else 1.0)
        print(tables.line([case, f"{gains[-1]:.2f}x" if winner else "the default"]), flush=True)
    mean = statistics.geometric_mean(gains)
    print(f"\n{mean:.2f}x in the geometric mean, from {min(gains):.2f}x to {max(gains):.2f}x.")


if __name__ == "__main__":
    main()
