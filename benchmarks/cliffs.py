"""Look for cliffs: inputs in other layouts, and each size over a sweep."""

import argparse
import functools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

import npugen
from benchmarks import tables
from benchmarks.builds import Build, to_numpy
from benchmarks.options import parse_with_cases
from benchmarks.sample import take_turns
from benchmarks.settings import sampled
from benchmarks.workloads import SIZES, WORKLOADS, Array
from npugen.runtime.errors import NpugenError
from npugen.workflows.samples import Case

LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "Fortran": np.asfortranarray,
    "Channels last": lambda x: (
        np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 2 else x
    ),
    "Every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "Cropped": lambda x: np.concatenate([x, x[..., :1]], axis=-1)[..., :-1],
}
# Around each power of two and half way to the next, where vectors, tiles and cache sets end.
SWEEP = sorted(
    {
        *range(1, 10),
        *(b * 2**n + d for n in range(2, 16) for b, d in [(2, -1), (2, 0), (2, 1), (3, 0)]),
    }
)
_MOST_ELEMENTS = 1 << 21
_SECONDS, _SECONDS_TO_CONFIRM = 0.02, 0.2
_SUSPECT = 1.4

Call = Callable[[], Any]


def ratio(first: Call, second: Call, is_suspect: Callable[[float], bool]) -> float:
    """The second's time over the first's, measured at length if it looks like a cliff."""

    def measured(seconds: float) -> float:
        return statistics.median(
            b / a for a, b in zip(*take_turns((first, second), seconds), strict=True)
        )

    found = measured(_SECONDS)
    return measured(_SECONDS_TO_CONFIRM) if is_suspect(found) else found


def layouts(case: str, size: str) -> list[float]:
    """For each layout, a call's time over that of copying the inputs with NumPy and calling."""
    inputs = WORKLOADS[case].draw(size)
    build = Build(WORKLOADS[case], inputs).make()

    def against_copy(views: list[Array]) -> float:
        def copied() -> Any:
            return build.bind([*map(np.ascontiguousarray, views)])()

        return ratio(copied, build.bind(views), lambda x: x > _SUSPECT)

    return [against_copy([*map(view, inputs)]) for view in LAYOUTS.values()]


def steps(case: str) -> Iterator[tuple[float, str]]:
    """For each step of each size, the rise in time over the rise in work."""
    sampler, settings = sampled(case)
    operator = Build(WORKLOADS[case], WORKLOADS[case].draw("cache")).make().operator

    def calls(name: str) -> Iterator[tuple[int, list[int], Call]]:
        for size in SWEEP:
            try:
                drawn: Case = replace(settings, sizes={**settings.sizes, name: size}).draw(sampler)
            except NpugenError:
                continue
            call = functools.partial(operator, **drawn.arguments())
            results = result if isinstance(result := call(), tuple) else (result,)
            outputs = (to_numpy(x).shape for x in results)
            counts = [
                int(np.prod(x)) for x in (*(x.shape for x in drawn.inputs.values()), *outputs)
            ]
            if size > settings.sizes[name] and max(counts) > _MOST_ELEMENTS:
                return
            yield size, counts, call

    for name in settings.sizes:
        for (low, before, first), (high, after, second) in pairwise(calls(name)):
            work = max(b / max(a, 1) for a, b in zip(before, after, strict=True))
            rise = ratio(first, second, lambda x, work=work: x > _SUSPECT * work)  # type: ignore[misc]
            yield rise / work, f"{name} from {low} to {high}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("kind", choices=("layouts", "sizes"))
    parser.add_argument("--size", choices=SIZES, default=SIZES[0], help="for the layouts")
    parser.add_argument("--threads", type=int, default=1)
    options = parse_with_cases(parser, WORKLOADS)
    cases = options.cases
    npugen.set_num_threads(options.threads)
    is_layouts = options.kind == "layouts"
    print(tables.head(["Case", *(LAYOUTS if is_layouts else ["Steps", "The steepest three"])]))
    for case in cases:
        if is_layouts:
            cells = [f"{x:.2f}x" for x in layouts(case, options.size)]
        else:
            found = sorted(steps(case), reverse=True)
            cells = [str(len(found)), "; ".join(f"{x:.2f}x, {where}" for x, where in found[:3])]
        print(tables.line([case, *cells]), flush=True)


if __name__ == "__main__":
    main()
