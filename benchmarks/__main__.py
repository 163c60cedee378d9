"""Time npugen beside its peers, and print the tables."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from benchmarks import tables
from benchmarks.compare import compare
from benchmarks.peers import MODULES
from benchmarks.workloads import SIZES, WORKLOADS
from npugen.runtime.cpu import usable_targets
from npugen.workflows.timing import measure_bandwidth


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"parts of these names: {', '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--target", choices=usable_targets(), help="npugen's instruction set")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the timings")
    options = parser.parse_args()
    options.cases = [name for name in WORKLOADS if any(p in name for p in options.cases or [""])]
    if not options.cases:
        parser.error("no case has such a name")
    return options


def machine(peers: list[str]) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = {peer.partition(".")[0] for peer in peers} - {"npugen"}
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "target": usable_targets()[0],
        "versions": {name: importlib.metadata.version(name) for name in sorted(packages)},
    }


def main() -> None:
    options = parse()
    if options.target:
        os.environ["NPUGEN_TARGET"] = options.target
    # These slow NumPy down.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    saved: dict[str, Any] = {"machine": machine(options.peers), "bandwidth": {}, "rows": []}
    for threads in options.threads:
        memory, rows = measure_bandwidth(threads), []
        saved["bandwidth"][threads] = dataclasses.asdict(memory)
        print("\n" + tables.bandwidth(threads, memory.read, memory.copy))
        for row in compare(options.cases, options.sizes, options.peers, threads):
            if row.case == options.cases[0]:
                print(tables.heading(options.peers, row.size, threads))
            print(tables.body(row, options.peers), flush=True)
            rows.append(row)
            saved["rows"].append(dataclasses.asdict(row))
            # A run takes many minutes, so one that breaks off keeps what it has.
            if options.json:
                options.json.write_text(json.dumps(saved, indent=1) + "\n")
            if row.case == options.cases[-1]:
                print(tables.summary(rows[-len(options.cases) :]))


if __name__ == "__main__":
    main()
