"""Time each operator beside its peers on one thread, then on two, and at ten times the length."""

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
from benchmarks.builds import first_columns
from benchmarks.inputs import placed
from benchmarks.library import with_numba, with_scipy, with_torch
from benchmarks.library.inputs import ARGUMENTS, LATER
from benchmarks.options import parse_with_cases
from benchmarks.sample import take_turns
from npugen.build import build
from npugen.resources import OPS
from npugen.spec import Specs, load_specs

Call = Callable[[], Any]
PEERS = {"PyTorch": with_torch, "SciPy": with_scipy, "Numba": with_numba}
_SECONDS = 0.5
_LINEAR = ("cumsum", "scatter_reduce", "selective_scan", "top_k", "nonzero")


def own_call(name: str, library: npugen.Library, specs: Specs, factor: int = 1) -> Call:
    """An operator that updates an input does so in place, as its peers do."""
    (inputs, attrs), operator = ARGUMENTS[name](factor), specs.operators[name]
    arrays = dict(zip(operator.inputs, map(placed, inputs), strict=False))
    out = tuple(arrays.get(output.updates or "") for output in operator.outputs.values())
    return functools.partial(library[name], *arrays.values(), **attrs, out=out)


def peer_calls(name: str) -> dict[str, Call]:
    calls: dict[str, Call] = {}
    for peer, module in PEERS.items():
        if function := getattr(module, name, None):
            inputs, attrs = ARGUMENTS[name](1)
            convert = torch.from_numpy if module is with_torch else np.asarray
            if module is with_numba:
                function = numba.njit(function, fastmath=True, error_model="numpy", cache=True)
            calls[peer] = functools.partial(function, *map(convert, map(placed, inputs)), **attrs)
    return calls


def check(name: str, ours: Any, peers: dict[str, Call]) -> None:
    """Rounding may move a value to the next bin, and PyTorch draws another mask."""
    first = np.asarray(ours[0] if isinstance(ours, tuple) else ours, float)
    for peer, call in peers.items():
        if (name, peer) != ("dropout", "PyTorch"):
            slack = 3 if name == "histogram" else 2e-3
            np.testing.assert_allclose(first, np.asarray(call(), float), 2e-3, slack, err_msg=peer)


def _medians(calls: list[Call], seconds: float = _SECONDS) -> list[float]:
    return [statistics.median(times) for times in take_turns(calls, seconds)]


def _growth(name: str, library: npugen.Library, specs: Specs) -> float:
    """Between two lengths that are both too long for a core's own caches."""
    short, long = (_medians([own_call(name, library, specs, n)], 0)[0] for n in (8, 80))
    return long / short


def _on_threads(count: int, call: Call) -> None:
    npugen.set_num_threads(count)
    call()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.library", description=__doc__)
    names = parse_with_cases(parser, ARGUMENTS).cases
    allocator.restart_reusing()
    specs = load_specs([OPS, Path(__file__).with_name("specs")])
    library = npugen.load(
        build(first_columns(specs, names), allocator.GENERATED / "library").folder
    )
    torch.set_num_threads(1)
    print(tables.head(["Microseconds", "npugen", *PEERS, "vs fastest", "2 threads", "10x length"]))
    leads = {}
    for name in names:
        ours = own_call(name, library, specs)
        npugen.set_num_threads(1)
        check(name, ours(), peers := peer_calls(name))
        own, *others = _medians([ours, *peers.values()])
        leads[name] = min(others) / own
        shown = {peer: tables.figure(x * 1e6) for peer, x in zip(peers, others, strict=True)}
        growth = f"{_growth(name, library, specs):.1f}x" if name in _LINEAR else ""
        one, two = _medians([functools.partial(_on_threads, n, ours) for n in (1, 2)], _SECONDS / 2)
        ratios = f"{leads[name]:.2f}x", f"{one / two:.2f}x", growth
        times = tables.figure(own * 1e6), *(shown.get(peer, "") for peer in PEERS)
        print(tables.line([name, *times, *ratios]), flush=True)
    for title, group in (("the library", leads.keys() - LATER), ("the later ones", LATER)):
        if found := [leads[name] for name in group if name in leads]:
            print(f"{statistics.geometric_mean(found):.2f}x in the geometric mean over {title}.")


if __name__ == "__main__":
    main()
