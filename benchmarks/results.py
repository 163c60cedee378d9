"""A run's timings, as `--json` saves them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.compare import Row
from npugen.atomic import replacing
from npugen.workflows.timing import Bandwidth


@dataclass
class Results:
    """`bandwidth` is by the number of threads."""

    machine: dict[str, Any]
    bandwidth: dict[int, Bandwidth] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_bytes())
            bandwidth = {int(n): Bandwidth(**rates) for n, rates in saved["bandwidth"].items()}
            return cls(saved["machine"], bandwidth, [Row(**row) for row in saved["rows"]])
        except (ValueError, LookupError, TypeError):
            raise SystemExit(f"{path} holds no timings of this benchmark; move it away") from None

    def write(self, path: Path) -> None:
        with replacing(path) as stream:
            stream.write(json.dumps(asdict(self), indent=1).encode() + b"\n")
