"""The targets that this process may run."""

from __future__ import annotations

import os
import platform
from collections.abc import Collection

from npugen.runtime._native import cpu_runs
from npugen.runtime.errors import LoadError
from npugen.runtime.targets import TARGETS


def usable_targets() -> list[str]:
    """Those that the CPU has, best first, and no higher than `NPUGEN_TARGET`."""
    names = [name for name, target in TARGETS.items() if target.machine == platform.machine()]
    if cap := os.environ.get("NPUGEN_TARGET"):
        if cap not in names:
            raise LoadError(f"NPUGEN_TARGET is {cap!r}; here it can be {', '.join(names)}")
        names = names[: names.index(cap) + 1]
    return [name for name in reversed(names) if cpu_runs(name)]


def best_target(built: Collection[str], folder: os.PathLike[str]) -> str:
    usable = usable_targets()
    for name in usable:
        if name in built:
            return name
    limit = "NPUGEN_TARGET allows" if any(map(cpu_runs, built)) else "this CPU supports"
    if not usable:
        raise LoadError(f"this CPU supports none of npugen's targets: {', '.join(TARGETS)}")
    raise LoadError(
        f"{folder} is built for {', '.join(built)}, but {limit} only {', '.join(usable)};"
        f" build it with `--target {usable[0]}`"
    )
