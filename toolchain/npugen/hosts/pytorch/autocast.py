"""Under autocast, floats of several widths meet. They are cast to those of one column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from npugen.hosts.pytorch.kernel import Kernel


def cast_to_a_column(kernel: Kernel, args: Sequence[Any]) -> Sequence[Any]:
    """The narrowest that loses nothing, or else one with autocast's own dtype."""
    given = {at: x.dtype for at, x in enumerate(args) if isinstance(x, torch.Tensor)}
    columns = [
        {at: getattr(torch, column["dtypes"][at]) for at in given}
        for column in kernel.entry["columns"]
    ]

    def fits(column: dict[int, torch.dtype], *allowed: torch.dtype) -> bool:
        return all(_may_cast(given[at], dtype, allowed) for at, dtype in column.items())

    fitting = [*filter(fits, columns)] or [
        x for x in columns if fits(x, torch.get_autocast_dtype("cpu"))
    ]
    if not fitting:
        return args
    chosen = min(fitting, key=lambda column: sum(dtype.itemsize for dtype in column.values()))
    return [x.to(chosen[at]) if at in chosen else x for at, x in enumerate(args)]


def _may_cast(source: torch.dtype, target: torch.dtype, allowed: Sequence[torch.dtype]) -> bool:
    if not all(x.is_floating_point and x is not torch.float64 for x in (source, target)):
        return source is target
    return target in (source, torch.float32, *allowed)
