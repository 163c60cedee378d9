"""What `optimize` found, for the terminal, for JSON and for the page."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from npugen import seals
from npugen.atomic import replacing
from npugen.codegen.rendering import render


@dataclass
class Row:
    """One operator. Times are seconds, summed over the repeats that ran, each by itself.

    `saved` is the share of the model's time that it saves where it wins.
    """

    name: str
    node_types: list[str]
    places: list[str]
    formula: str
    share: float
    kept: int = 0
    saved: float = 0.0
    before: float | None = None
    after: float | None = None
    error: float | None = None
    verdict: str = ""

    @property
    def cells(self) -> list[str]:
        error = "" if self.error is None else f"{self.error:.1e}" if self.error else "0"
        counts = [str(len(self.node_types)), str(len(self.places)), f"{self.share:.1%}"]
        return [
            self.name,
            *counts,
            duration(self.before),
            duration(self.after),
            error,
            self.verdict,
        ]


HEADINGS = ["Region", "Nodes", "Repeats", "Share", "Before", "After", "Error", "Verdict"]


@dataclass
class Outcome:
    """`error` is the whole output's, and `own_error` the host's with its optimisations off.

    `after` claims no more than the regions saved, and `is_bounded` if the timings showed more.
    `disabled` names the specs that lost.
    """

    model: str
    inputs: dict[str, list[int]]
    threads: int
    regions: list[Row] = field(default_factory=list)
    untried: int = 0
    disabled: list[str] = field(default_factory=list)
    before: float | None = None
    after: float | None = None
    error: float | None = None
    own_error: float | None = None
    is_bounded: bool = False

    @property
    def fused(self) -> int:
        return sum(row.kept for row in self.regions)

    @property
    def summary(self) -> list[str]:
        rest = [f"Regions that take too little of the time to try: {self.untried}."]
        rest *= self.untried > 0
        if self.disabled:
            rest.append(f"Specs that lost are in ops, disabled: {', '.join(self.disabled)}.")
        if not self.fused or not self.before or not self.after:
            return ["Nothing wins, so the model is left as it was.", *rest]
        return [
            f"The whole model takes {duration(self.after)} in place of {duration(self.before)}: "
            f"{self.before / self.after:.2f}x as fast, with {self.fused} fused.",
            *["It was timed as faster still, but that is all its regions saved."] * self.is_bounded,
            f"Its outputs are off by {self.error:.1e} of their size, and by {self.own_error:.1e} "
            "when ONNX Runtime merely turns its own optimisations off.",
            *rest,
        ]

    def write_page(self, path: Path) -> None:
        timed = [row for row in self.regions if row.before and row.after]
        page = render(
            "report.html.j2",
            outcome=self,
            headings=HEADINGS,
            timed=timed,
            longest=max((max(row.before or 0, row.after or 0) for row in timed), default=1),
            duration=duration,
        )
        with replacing(path) as stream:
            stream.write(page.encode(errors="replace"))
            seals.HTML.append(stream)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"
