"""Put saved timings into docs/performance.md, and draw its chart.

Run `python -m benchmarks.page FILE`, on the file that `python -m benchmarks --json FILE` wrote.
"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.compare import Row
from benchmarks.peers import MODULES

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- timings: written by benchmarks.page -->", "<!-- end of timings -->"
TITLES = {"cache": "In cache", "memory": "Beyond the cache"}


def sections(saved: dict[str, Any], rows: list[Row]) -> list[str]:
    machine = saved["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    lines = [f"{machine['cpu']}, {machine['cores']} cores, {machine['target']}; {versions}."]
    for threads, memory in saved["bandwidth"].items():
        lines.append(tables.bandwidth(int(threads), **memory))
    peers = [peer for peer in MODULES if any(peer in row.seconds for row in rows)]
    for (size, threads), group in itertools.groupby(rows, lambda row: (row.size, row.threads)):
        table = list(group)
        lines += [tables.heading(peers, size, threads), *(tables.body(row, peers) for row in table)]
        lines.append(tables.summary(table))
    return [" ".join(filter(None, line.split(" "))) for line in lines]


def draw(rows: list[Row], path: Path) -> None:
    cases = list(dict.fromkeys(row.case for row in rows))
    counts = sorted({row.threads for row in rows})
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(cases)), layout="constrained")
    height = 0.8 / len(counts)
    sizes = list(dict.fromkeys(row.size for row in rows))
    (panels,) = figure.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)
    for axes, size in zip(panels, sizes, strict=True):
        for place, threads in enumerate(counts):
            shown = [row for row in rows if (row.size, row.threads) == (size, threads)]
            at = [cases.index(row.case) + (place + 0.5) * height - 0.4 for row in shown]
            # Bars start from a tie, so a loss points to the left.
            gains = [(row.speedup(row.rival) or 1) - 1 for row in shown]
            axes.barh(at, gains, height, left=1, label=f"{threads} thread{'s' * (threads > 1)}")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=TITLES[size], xscale="log", xlabel="Speed over the fastest peer's")
        axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5x", "1x", "2x", "4x", "8x"])
        axes.set_yticks(range(len(cases)), cases)
        axes.set_ylim(len(cases) - 0.5, -0.5)
        axes.minorticks_off()
        axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "npugen"}):
        figure.savefig(path, metadata={"Date": None})


def main(timings: Path) -> None:
    saved = json.loads(timings.read_text())
    rows = [Row(**row) for row in saved["rows"]]
    page = DOCS / "performance.md"
    before, rest = page.read_text().split(START)
    _, after = rest.split(END)
    page.write_text("\n".join([before + START, *sections(saved, rows), END + after]))
    draw(rows, DOCS / "performance.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
