"""Time npugen beside its peers, and print the tables."""

import argparse
import contextlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

from benchmarks import tables
from benchmarks.compare import compare
from benchmarks.compiling import fill_caches
from benchmarks.options import parse_with_cases
from benchmarks.peers import MODULES, UNPOOLED
from benchmarks.results import Results
from benchmarks.workloads import SIZES, WORKLOADS
from npugen.runtime.cpu import usable_targets
from npugen.workflows.timing import BandwidthProbe


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--target", choices=usable_targets(), help="npugen's instruction set")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the timings")
    parser.add_argument("--resume", action="store_true", help="time only what FILE lacks")
    parser.add_argument("--compile-only", action="store_true", help="fill the caches, untimed")
    options = parse_with_cases(parser, WORKLOADS)
    if options.resume and not options.json:
        parser.error("--resume needs --json")
    return options


def machine(peers: list[str], target: str | None) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {peer.partition(".")[0] for peer in peers} - {"npugen", UNPOOLED}
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "target": target or usable_targets()[0],
        "peers": peers,
        "versions": {name: importlib.metadata.version(name) for name in sorted(packages)},
    }


def main() -> None:
    options = parse()
    if options.target:
        os.environ["NPUGEN_TARGET"] = options.target
    # These slow NumPy down.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    if options.compile_only:
        fill_caches(options.cases, options.sizes, options.peers, options.threads)
        return

    results = Results(machine(options.peers, options.target))
    if options.json and options.json.exists():
        earlier = Results.read(options.json)
        if options.resume and earlier.machine != results.machine:
            raise SystemExit(f"{options.json} is from another machine, target or set of peers")
        results = earlier if options.resume else results
    for threads in options.threads:
        time_missing(results, options, threads)
    print(f"\n{tables.summary(results.rows)}")


def time_missing(results: Results, options: argparse.Namespace, threads: int) -> None:
    """Prints each row as it comes, after those that `results` held already."""
    done = {(row.case, row.size): row for row in results.rows if row.threads == threads}
    wanted = [(case, size) for size in options.sizes for case in options.cases]
    probe = BandwidthProbe(threads)
    memory = results.bandwidth.setdefault(threads, probe.measure())
    print("\n" + tables.bandwidth(threads, memory.read, memory.copy))
    timed = compare([key for key in wanted if key not in done], options.peers, threads, probe)
    with contextlib.closing(timed):
        for case, size in wanted:
            if not (row := done.get((case, size))):
                results.rows.append(row := next(timed))
                # A run takes many minutes, so one that breaks off keeps what it has.
                if options.json:
                    results.write(options.json)
            if case == options.cases[0]:
                print(tables.heading(options.peers, size, threads))
            print(tables.body(row, options.peers), flush=True)


if __name__ == "__main__":
    main()
