"""`vmap`: as one more axis of `...` where the formula allows, and else as a loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from npugen.hosts.pytorch.kernel import Kernel
from npugen.hosts.pytorch.shapes import axes_from_the_end
from npugen.runtime.signature import binary_of


def batched(
    kernel: Kernel,
    call: Callable[..., Any],
    size: int,
    axes: Sequence[Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Any, Any]:
    """The results and their mapped axes. `axes` has that of each argument that is mapped."""
    arguments = kernel.arguments(args, kwargs)
    mapped = {
        name: arguments[name].movedim(axis, 0)
        for name, axis in zip(kernel.inputs, axes, strict=False)
        if isinstance(axis, int)
    }
    if folded := _folded(kernel, arguments, mapped):
        results = call(**folded)
    else:
        each = [call(**arguments | {name: x[k] for name, x in mapped.items()}) for k in range(size)]
        is_one = isinstance(each[0], torch.Tensor)
        results = (
            torch.stack(each)
            if is_one
            else type(each[0])(map(torch.stack, zip(*each, strict=True)))
        )
    return results, 0 if isinstance(results, torch.Tensor) else type(results)([0] * len(results))


def _folded(
    kernel: Kernel, arguments: Mapping[str, Any], mapped: Mapping[str, torch.Tensor]
) -> dict[str, Any] | None:
    """The arguments of one call for all, with the mapped axis before any other of `...`."""
    signature = binary_of(kernel.entry, kernel.entry["columns"][0])["signature"]
    tensors = dict(zip((*kernel.inputs, *kernel.outputs), signature["tensors"], strict=True))
    if signature.get("mixes_batch", True) or not all(
        tensors[name]["batched"] for name in (*mapped, *kernel.outputs)
    ):
        return None
    one = {
        **arguments,
        **{name: x.new_empty(x.shape[1:], device="meta") for name, x in mapped.items()},
    }
    spare = {
        name: getattr(one[name], "ndim", 0) - len(tensors[name]["axes"])
        for name in kernel.inputs
        if tensors[name]["batched"]
    }
    if any(spare[name] < 0 for name in mapped):
        return None
    rank = max(spare.values())
    stretched = {name: x[:, *[None] * (rank - spare[name])] for name, x in mapped.items()}
    return {**arguments, **stretched, **axes_from_the_end(kernel.entry, signature["tensors"], one)}
