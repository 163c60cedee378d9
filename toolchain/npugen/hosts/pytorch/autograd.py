"""A call as a node of autograd's graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from npugen.hosts.columns import HOME
from npugen.hosts.pytorch.kernel import Kernel, tensors_among
from npugen.runtime.manifest import Json


@dataclass(frozen=True)
class Gradient:
    """`link` is the manifest's `grad`. `op` runs `backward` for the outputs that are wanted."""

    forward: Kernel
    link: Json
    backward: Kernel
    op: Callable[..., list[torch.Tensor]]

    def of_inputs(
        self,
        wanted: Sequence[bool],
        arguments: Mapping[str, Any],
        gradients: Sequence[torch.Tensor | None],
        saved: Sequence[torch.Tensor],
    ) -> dict[str, torch.Tensor]:
        inputs = (arguments[name] for name in self.forward.inputs)
        attrs = {attr["name"]: arguments[attr["name"]] for attr in self.backward.entry["attrs"]}
        results = iter(self.op(wanted, *inputs, *map(self._dense, gradients), *saved, **attrs))
        names = (name for name, x in zip(self.link["inputs"], wanted, strict=True) if x)
        return {name: next(results).sum_to_size(arguments[name].shape) for name in names}

    def _dense(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        """That of a sum is one stretched element, which only an elementwise kernel reads fast."""
        if gradient is None or self.backward.is_elementwise or 0 not in gradient.stride():
            return gradient
        return gradient.contiguous()


@dataclass(frozen=True)
class _Call:
    name: str
    gradient: Gradient | None
    run: Callable[..., Any]
    kwargs: Mapping[str, Any]


def record(
    name: str,
    gradient: Gradient | None,
    run: Callable[..., Any],
    kwargs: Mapping[str, Any],
    args: Sequence[Any],
) -> Any:
    """`run(*args)`, whose results know their gradient."""
    with enable_single_level_autograd_function():
        return _Node.apply(_Call(name, gradient, run, kwargs), *args)


# As the dispatcher calls it once for each level of `torch.func`, it must see to one level alone.
class _Node(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: _Call, *args: Any) -> Any:
        # The levels below record the call too.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            results = call.run(*args)
        outputs = results if isinstance(results, tuple) else (results,)
        ctx.call, ctx.outputs = call, [(x.shape, x.dtype) for x in outputs]
        ctx.inputs = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else None for x in args]
        ctx.set_materialize_grads(False)
        if gradient := call.gradient:
            saved = (outputs[gradient.forward.outputs.index(x)] for x in gradient.link["saved"])
            ctx.others = [None if isinstance(x, torch.Tensor) else x for x in args]
            ctx.save_for_backward(*tensors_among(args), *saved)
        return results

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call, needed = ctx.call, ctx.needs_input_grad[1:]
        if (first := next((x for x in given if x is not None), None)) is None:
            return (None,) * len(ctx.needs_input_grad)
        found = _known_gradients(ctx, call.gradient, given) if call.gradient else {}
        for at, like in enumerate(ctx.inputs):
            if needed[at] and at not in found:
                empty = first.new_empty(like[0], dtype=like[1])
                found[at] = getattr(torch.ops, HOME)._no_gradient(first, empty, _refusal(call, at))
        return None, *map(found.get, range(len(needed)))


def _known_gradients(
    ctx: Any, gradient: Gradient, given: Sequence[torch.Tensor | None]
) -> dict[int, torch.Tensor]:
    """By the position of their inputs."""
    forward, tensors = gradient.forward, iter(ctx.saved_tensors)
    args = [next(tensors) if like else x for like, x in zip(ctx.inputs, ctx.others, strict=True)]
    needed = {name for name, x in zip(forward.inputs, ctx.needs_input_grad[1:], strict=False) if x}
    if not any(wanted := [name in needed for name in gradient.link["inputs"]]):
        return {}
    gradients, specs = [], gradient.backward.entry["inputs"][len(forward.inputs) :]
    for at, spec in zip(map(forward.outputs.index, gradient.link["outputs"]), specs, strict=False):
        is_missing = given[at] is None and spec.get("default") != 0
        shape, dtype = ctx.outputs[at]
        gradients.append(torch.zeros(shape, dtype=dtype) if is_missing else given[at])
    arguments = forward.arguments(args, ctx.call.kwargs)
    found = gradient.of_inputs(wanted, arguments, gradients, list(tensors))
    return {forward.inputs.index(name): x for name, x in found.items()}


def _refusal(call: _Call, position: int) -> str:
    head = f"{call.name} has no gradient"
    if call.gradient:
        name = call.gradient.forward.inputs[position]
        return f"{head} for '{name}'. Detach that input, or list it under `grad` in the spec"
    if call.name.endswith("_grad"):
        return (
            f"{head}, so there is no second derivative. To get one, save what `npugen grad` prints,"
            " add `grad: true` to it, and name it with `grad: {op: NAME}`"
        )
    return f"{head}. Add `grad: true` to its spec and build again, or detach its inputs"


def refuse_tangents(name: str, tensors: Sequence[torch.Tensor]) -> None:
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise RuntimeError(f"{name} has no gradient in forward mode")


def _refuse(gradient: torch.Tensor, like: torch.Tensor, message: str) -> torch.Tensor:
    raise RuntimeError(message)


# As an operator it can be traced, so a compiled model fails only if it is asked for a gradient.
_library = torch.library.Library(HOME, "FRAGMENT")
_library.define("_no_gradient(Tensor gradient, Tensor like, str message) -> Tensor")
_library.impl("_no_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    f"{HOME}::_no_gradient", lambda gradient, like, message: torch.empty_like(like), lib=_library
)
