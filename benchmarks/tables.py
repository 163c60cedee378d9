"""Rows of timings as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.compare import Row
from benchmarks.peers import UNPOOLED

_PLACES = {"cache": "In cache", "memory": "Beyond the cache"}


def line(cells: Iterable[str]) -> str:
    """Padded, so that it reads as a table in a terminal too."""
    first, *rest = cells
    return f"| {first:<20} | " + " | ".join(f"{cell:>13}" for cell in rest) + " |"


def head(names: Sequence[str]) -> str:
    return f"{line(names)}\n{line(['---', *['---:'] * (len(names) - 1)])}"


def where(size: str, threads: int) -> str:
    return f"{_PLACES[size]} {_on(threads)}"


def _on(threads: int) -> str:
    return f"on {threads} thread{'s' * (threads > 1)}"


def bandwidth(threads: int, read: float, copy: float) -> str:
    return f"Memory reads {read / 1e9:.1f} GB/s and copies {copy / 1e9:.1f} GB/s {_on(threads)}."


def heading(peers: Sequence[str], size: str, threads: int) -> str:
    unit = f"{_PLACES[size]}, {'microseconds' if size == 'cache' else 'milliseconds'}"
    names = ["Case", "Shape", *peers, "vs fastest", "GB/s", "Still faults"]
    return f"\n{unit} a call {_on(threads)}:\n\n{head(names)}"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def body(row: Row, peers: Sequence[str]) -> str:
    unit = 1e6 if row.size == "cache" else 1e3
    times = [figure(row.seconds[peer] * unit) if peer in row.seconds else "" for peer in peers]
    speedup, rate = row.speedup(row.rival), ""
    if "npugen" in row.seconds:
        moved = row.bytes / row.seconds["npugen"]
        rate = figure(moved / 1e9) + (f" ({moved / row.limit:.0%})" if row.limit else "")
    faults = ", ".join(f"{peer} {figure(row.faults[peer])}" for peer in row.faulting)
    return line([row.case, row.shape, *times, f"{speedup:.2f}x" if speedup else "", rate, faults])


def summary(rows: Sequence[Row]) -> str:
    """One table, with a column for each size and number of threads."""
    groups = {
        where(size, threads): group
        for size in _PLACES
        for threads in sorted({row.threads for row in rows})
        if (group := [row for row in rows if (row.size, row.threads) == (size, threads)])
    }
    columns = [_figures(group) for group in groups.values()]
    lines = [["", *groups], ["---", *["---:"] * len(groups)]]
    lines += [[title, *(column[title] for column in columns)] for title in columns[0]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines if any(cells[1:]))


def _figures(rows: Sequence[Row]) -> dict[str, str]:
    leads = {row.case: lead for row in rows if (lead := row.speedup(row.rival))}
    least = min(leads, key=leads.__getitem__, default=None)
    behind = sum(lead < 1 for lead in leads.values())
    return {
        "Speed over the fastest peer's": _mean(leads.values()),
        "The least of those": f"{leads[least]:.2f}x, `{least}`" if least else "",
        "Cases where a peer is faster": f"{behind} of {len(leads)}" if leads else "",
        "Speed over torch.compile's": _mean(row.speedup("torch.compile") for row in rows),
        "Speed over Halide's, where it has a schedule": _mean(r.speedup("halide") for r in rows),
        "Cases where a peer still faults": f"{sum(bool(r.faulting) for r in rows)} of {len(rows)}",
        "Gain of the memory pool, in none of the above": _mean(r.speedup(UNPOOLED) for r in rows),
    }


def _mean(speedups: Iterable[float | None]) -> str:
    known = [speedup for speedup in speedups if speedup]
    return f"{statistics.geometric_mean(known):.2f}x" if known else ""
