"""Put the summary of saved timings into docs/performance.md.

Run `python -m benchmarks.page FILE`, on the file that `python -m benchmarks --json FILE` wrote.
"""

import sys
from pathlib import Path

from benchmarks import tables
from benchmarks.results import Results

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
START, END = "<!-- timings: written by benchmarks.page -->", "<!-- end of timings -->"


def section(results: Results) -> list[str]:
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return [
        f"{machine['cpu']}, {machine['cores']} cores, {machine['target']}; {versions}.",
        *(tables.bandwidth(n, memory.read, memory.copy) for n, memory in results.bandwidth.items()),
        "",
        tables.summary(results.rows),
    ]


def main(timings: Path, page: Path = PAGE) -> None:
    before, rest = page.read_text("utf-8").split(START)
    _, after = rest.split(END)
    lines = [before + START, *section(Results.read(timings)), END + after]
    page.write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
