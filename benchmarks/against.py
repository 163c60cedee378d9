"""Time this tree's kernels beside those of another revision's compiler, in one process."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import npugen
from benchmarks import tables
from benchmarks.allocator import GENERATED
from benchmarks.builds import ROOT, Build, make_all, to_numpy
from benchmarks.compare import check
from benchmarks.inputs import placed
from benchmarks.options import parse_with_cases
from benchmarks.peers import Prepared
from benchmarks.sample import take_turns
from benchmarks.worker import Outcome
from benchmarks.workloads import SIZES, WORKLOADS
from npugen.runtime import _native
from npugen.runtime.cpu import usable_targets

_SECONDS_A_CASE = 1.0
_EXTENSION_SOURCES = ("setup.py", "toolchain/npugen/runtime", "templates/include/npugen/host")


@dataclass(frozen=True)
class Row:
    """`speed` is this tree's over the other's. A case with the same binary is not timed."""

    case: str
    size: str
    threads: int
    same: str
    speed: float = 1.0
    other_seconds: float | None = None
    seconds: float | None = None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.against", description=__doc__)
    parser.add_argument("other", help="a git revision, or a checkout whose extension is built")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--target", choices=usable_targets(), help="the instruction set")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the timings")
    parser.add_argument("--compile-only", action="store_true", help="build both sides, untimed")
    return parse_with_cases(parser, WORKLOADS)


def _git(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)


def check_out(other: str) -> Path:
    if Path(other, "toolchain", "npugen").is_dir():
        return Path(other).resolve()
    commit = _git("rev-parse", "--verify", "--quiet", f"{other}^{{commit}}").stdout.decode().strip()
    if not commit:
        raise SystemExit(f"{other} is neither a checkout of npugen nor a revision")
    tree = GENERATED.resolve() / "revisions" / commit
    extension = Path(_native.__file__).resolve()
    if not (its_extension := tree / extension.relative_to(ROOT)).exists():
        tree.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], input=_git("archive", commit).stdout, cwd=tree, check=True)
        if _git("diff", "--quiet", commit, "--", *_EXTENSION_SOURCES).returncode:
            subprocess.run([sys.executable, "setup.py", "build_ext", "-i"], cwd=tree, check=True)
        else:
            shutil.copy(extension, its_extension)
    return tree


def build_both(other: Path, cases: Sequence[str]) -> None:
    """Both compilers get this tree's specs."""
    command = [sys.executable, "-m", "benchmarks.builds", str(other), *cases]
    path = {"PYTHONPATH": str(other / "toolchain")}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | path) as theirs:
        make_all(cases, ROOT)
    if theirs.returncode:
        raise SystemExit(f"the compiler in {other} failed")


def time_case(case: str, other: Path, size: str, threads: Sequence[int]) -> Iterator[Row]:
    workload = WORKLOADS[case]
    theirs, ours = (Build(workload, workload.draw("cache"), tree) for tree in (other, ROOT))
    if theirs.content("files") == ours.content("files"):
        yield from (Row(case, size, count, "binary") for count in threads)
        return
    same = "text" if theirs.content("sources") == ours.content("sources") else ""
    inputs = [*map(placed, workload.draw(size))]
    calls = theirs.bind(inputs), ours.bind(inputs)
    wanted, got = (Outcome.of(Prepared(call, to_numpy), workload, inputs) for call in calls)
    check(case, "this tree", got, wanted, "the other")
    for count in threads:
        npugen.set_num_threads(count)
        before, after = take_turns(calls, _SECONDS_A_CASE)
        speed = statistics.median(old / new for old, new in zip(before, after, strict=True))
        yield Row(case, size, count, same, speed, *map(statistics.median, (before, after)))


def main() -> None:
    options = parse()
    if options.target:
        os.environ["NPUGEN_TARGET"] = options.target
    other = check_out(options.other)
    build_both(other, options.cases)
    if options.compile_only:
        return
    print(tables.head(["Case", "Size", "Threads", "Other, us", "This, us", "Speed", "Same"]))
    rows: list[Row] = []
    for size in options.sizes:
        for case in options.cases:
            for row in time_case(case, other, size, options.threads):
                rows.append(row)
                times = (
                    tables.figure(x * 1e6) if x else "" for x in (row.other_seconds, row.seconds)
                )
                cells = [case, size, str(row.threads), *times, f"{row.speed:.2f}x", row.same]
                print(tables.line(cells), flush=True)
            if options.json:
                options.json.write_text(json.dumps([*map(asdict, rows)], indent=1))
    print()
    for size, threads in dict.fromkeys((row.size, row.threads) for row in rows):
        group = [row for row in rows if (row.size, row.threads) == (size, threads)]
        mean = statistics.geometric_mean(row.speed for row in group)
        least = min(group, key=lambda row: row.speed)
        print(
            f"{tables.where(size, threads)}: {mean:.3f}x in the geometric mean;"
            f" the least is {least.speed:.2f}x, {least.case}."
        )


if __name__ == "__main__":
    main()
