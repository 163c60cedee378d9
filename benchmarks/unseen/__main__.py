"""Time each of these operators beside PyTorch, torch.compile and Numba, on one thread."""

import argparse
import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

import npugen
from benchmarks import allocator, tables
from benchmarks.inputs import placed
from benchmarks.options import parse_with_cases
from benchmarks.sample import take_turns
from benchmarks.unseen import with_numba, with_torch
from benchmarks.unseen.inputs import INPUTS
from npugen.build import build
from npugen.spec import load_specs

PEERS = ("PyTorch", "torch.compile", "Numba")


def calls(name: str, library: npugen.Library) -> list[Callable[[], Any]]:
    """npugen's, and then each peer's."""
    arrays = [*map(placed, INPUTS[name]())]
    tensors, eager = [*map(torch.from_numpy, arrays)], getattr(with_torch, name)
    compiled = torch.compile(getattr(with_torch, f"{name}_to_compile", eager), dynamic=False)
    loops = numba.njit(getattr(with_numba, name), fastmath=True, error_model="numpy")
    pairs = (library[name], arrays), (eager, tensors), (compiled, tensors), (loops, arrays)
    return [functools.partial(function, *arguments) for function, arguments in pairs]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.unseen", description=__doc__)
    names = parse_with_cases(parser, INPUTS).cases
    allocator.restart_reusing()
    specs = load_specs([Path(__file__).with_name("specs")])
    library = npugen.load(build(specs, allocator.GENERATED / "unseen").folder)
    npugen.set_num_threads(1)
    torch.set_num_threads(1)
    print(tables.head(["Microseconds", "npugen", *PEERS, "vs fastest"]))
    leads = []
    for name in names:
        ours, *others = found = calls(name, library)
        for peer, other in zip(PEERS, others, strict=True):
            np.testing.assert_allclose(ours(), np.asarray(other()), 2e-3, 2e-3, err_msg=peer)
        seconds = [statistics.median(times) for times in take_turns(found, 1.0)]
        leads.append(min(seconds[1:]) / seconds[0])
        times = (tables.figure(x * 1e6) for x in seconds)
        print(tables.line([name, *times, f"{leads[-1]:.2f}x"]), flush=True)
    print(f"\n{statistics.geometric_mean(leads):.2f}x in the geometric mean.")


if __name__ == "__main__":
    main()
