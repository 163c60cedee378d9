"""Rows of timings as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.compare import Row


def line(cells: Iterable[str]) -> str:
    """Padded, so that it reads as a table in a terminal too."""
    first, *rest = cells
    return f"| {first:<20} | " + " | ".join(f"{cell:>13}" for cell in rest) + " |"


def _on(threads: int) -> str:
    return f"on {threads} thread{'s' * (threads > 1)}"


def bandwidth(threads: int, read: float, copy: float) -> str:
    return f"Memory reads {read / 1e9:.1f} GB/s and copies {copy / 1e9:.1f} GB/s {_on(threads)}."


def heading(peers: Sequence[str], size: str, threads: int) -> str:
    where = "In cache, microseconds" if size == "cache" else "Beyond the cache, milliseconds"
    names = ["Case", "Shape", *peers, "vs fastest", "GB/s"]
    rule = ["---", *["---:"] * (len(names) - 1)]
    return f"\n{where} a call {_on(threads)}:\n\n{line(names)}\n{line(rule)}"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def body(row: Row, peers: Sequence[str]) -> str:
    unit = 1e6 if row.size == "cache" else 1e3
    times = [figure(row.seconds[peer] * unit) if peer in row.seconds else "" for peer in peers]
    speedup, rate = row.speedup(row.rival), ""
    if "npugen" in row.seconds:
        moved = row.bytes / row.seconds["npugen"]
        rate = figure(moved / 1e9) + (f" ({moved / row.limit:.0%})" if row.limit else "")
    return line([row.case, row.shape, *times, f"{speedup:.2f}x" if speedup else "", rate])


def summary(rows: Sequence[Row]) -> str:
    """npugen's speed as a multiple of the fastest peer's, of torch.compile's and of Halide's."""
    sentences = []
    for title, speedups in (
        ("the fastest peer", {row.case: row.speedup(row.rival) for row in rows}),
        ("torch.compile", {row.case: row.speedup("torch.compile") for row in rows}),
        ("Halide", {row.case: row.speedup("halide") for row in rows}),
    ):
        if known := {case: speedup for case, speedup in speedups.items() if speedup}:
            least = min(known, key=known.__getitem__)
            mean = statistics.geometric_mean(known.values())
            sentences.append(
                f"Against {title}: geometric mean {mean:.2f}x, least {known[least]:.2f}x ({least})."
            )
    return "\n" + "\n".join(sentences)
