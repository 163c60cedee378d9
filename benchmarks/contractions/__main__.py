"""Time each case beside ONNX Runtime and PyTorch, on one thread and on two."""

import argparse
import ctypes
import functools
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import npugen
from benchmarks import allocator, tables
from benchmarks.contractions import with_onnxruntime, with_torch
from benchmarks.contractions.cases import CASES, Case
from benchmarks.inputs import placed
from benchmarks.options import parse_with_cases
from benchmarks.sample import take_turns
from npugen.build import build
from npugen.build.compiler import Compiler
from npugen.resources import OPS
from npugen.runtime.cpu import usable_targets
from npugen.runtime.targets import TARGETS
from npugen.spec import load_specs
from npugen.workflows.timing import measure_bandwidth

Call = Callable[[], Any]
PEERS = {"ONNX Runtime": with_onnxruntime, "PyTorch": with_torch}
_HERE = Path(__file__).parent
# A form that takes this many times as long as the fastest at first is timed no further.
_HOPELESS = 1.6
_WARMING_CALLS = 3
_PAUSE = 0.01  # for the last call's threads to stop spinning


def built(cases: list[Case]) -> npugen.Library:
    """Only the columns that the cases call."""
    specs, operators = load_specs([OPS, _HERE / "specs"]), {}
    for name in {case.operator for case in cases}:
        own = [case for case in cases if case.operator == name]
        called = (x for x in specs.operators[name].columns if any(_fits(x, y) for y in own))
        columns = tuple(replace(x, number=number) for number, x in enumerate(called, 1))
        operators[name] = replace(specs.operators[name], columns=columns)
    chosen = replace(specs, operators=operators)
    return npugen.load(build(chosen, allocator.GENERATED / "contractions").folder)


def _fits(column: Any, case: Case) -> bool:
    arrays = case.data | case.weights
    has_format = column.formats[next(iter(arrays))] in (
        (case.format,) if case.format else ("ND", "NCHW")
    )
    return has_format and all(column.dtypes[name] == x.dtype.name for name, x in arrays.items())


def own_call(library: npugen.Library, case: Case) -> Call:
    data: dict[str, Any] = {name: placed(x) for name, x in case.data.items()}
    if case.format:
        data = {name: npugen.to_format(x, case.format) for name, x in data.items()}
    return functools.partial(library[case.operator].prepare(**case.weights, **case.attrs), **data)


def peer_forms(case: Case, ours: Any) -> dict[Call, str]:
    """Those that give the right result."""
    arrays, wanted = map(placed, (case.data | case.weights).values()), npugen.from_format(ours)
    given, found = list(arrays), {}
    for peer, module in PEERS.items():
        for form in getattr(module, case.kind)(*given, **case.options):
            found |= {form: peer} if np.allclose(np.asarray(form()), wanted, 1e-3, 1e-3) else {}
    return found


def _seconds(call: Call) -> float:
    """Of a later call, whose data is as warm as it can be."""
    time.sleep(_PAUSE)
    for _ in range(_WARMING_CALLS):
        call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def timed(ours: Call, forms: dict[Call, str], seconds: float) -> tuple[float, dict[str, float]]:
    """npugen's median, and for each peer that median times its ratio to it over the rounds."""
    first = {call: _seconds(call) for call in (ours, *forms)}
    fastest = min(first[form] for form in forms)
    rounds = {x: [first[x]] for x in first if x is ours or first[x] < _HOPELESS * fastest}
    end = time.perf_counter() + seconds
    while len(rounds[ours]) < 5 or time.perf_counter() < end:
        for call, times in rounds.items():
            times.append(_seconds(call))
    own, peers = statistics.median(rounds[ours]), dict[str, float]()
    for form, peer in forms.items():
        pairs = zip(rounds.get(form, [first[form]]), rounds[ours], strict=False)
        median = own * statistics.median(a / b for a, b in pairs) if form in rounds else first[form]
        peers[peer] = min(median, peers.get(peer, median))
    return own, peers


def peak(threads: int) -> float:
    """Floating-point operations a second."""
    target = TARGETS[usable_targets()[0]]
    source = Path(shutil.copy(_HERE / "peak.c", allocator.GENERATED))
    Compiler.find(target.machine, target.flags).link(source, ["multiply_add"])
    work = ctypes.CDLL(str(source.with_suffix(".so"))).multiply_add
    work.argtypes, work.restype, steps = [ctypes.c_int64], ctypes.c_double, [1 << 22] * threads
    with ThreadPoolExecutor(threads) as pool:
        (times,) = take_turns([lambda: list(pool.map(work, steps))], 0.2)
    return float(threads * work(steps[0]) / min(times))


def table(library: npugen.Library, cases: dict[str, Case], threads: int, seconds: float) -> None:
    npugen.set_num_threads(threads)
    torch.set_num_threads(threads)
    operations, bandwidth = peak(threads), measure_bandwidth(threads).read
    rates = f"{operations / 1e9:.0f} GFLOP/s at the peak, {bandwidth / 1e9:.1f} GB/s from memory"
    print(f"\n{usable_targets()[0]}, {threads} thread(s): {rates}.\n")
    print(tables.head(["Microseconds", "npugen", *PEERS, "vs fastest", "Share"]))
    leads = []
    for name, case in cases.items():
        ours = own_call(library, case)
        if not (forms := peer_forms(case, ours())):
            print(tables.line([name, "NO PEER AGREES"]))
            continue
        own, peers = timed(ours, forms, seconds)
        leads.append(min(peers.values()) / own)
        read = sum(x.nbytes for x in (case.data | case.weights).values())
        limits = {"peak": 2 * case.multiply_adds / operations, "memory": read / bandwidth}
        limit = max(limits, key=limits.__getitem__)
        times = (tables.figure(peers[x] * 1e6) if x in peers else "inexact" for x in PEERS)
        ratios = f"{leads[-1]:.2f}x", f"{limits[limit] / own:.0%} {limit}"
        print(tables.line([name, tables.figure(own * 1e6), *times, *ratios]), flush=True)
    mean = statistics.geometric_mean(leads)
    print(f"\n{mean:.2f}x in the geometric mean, and {min(leads):.2f}x at least.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.contractions", description=__doc__)
    parser.add_argument("--threads", type=int, action="append", help="by default 1, and then 2")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case")
    parser.add_argument("--without", choices=PEERS, help="a peer to leave out")
    given = parse_with_cases(parser, CASES)
    PEERS.pop(given.without, None)
    names = given.cases
    allocator.restart_reusing()
    cases = {name: CASES[name]() for name in names}
    library = built(list(cases.values()))
    for threads in given.threads or (1, 2):
        table(library, cases, threads, given.seconds)


if __name__ == "__main__":
    main()
