"""The operators that PyTorch's dispatcher gets for one kernel, and what each does at each key."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet, _any_requires_grad, is_grad_enabled
from torch.autograd import forward_ad

from npugen.hosts.pytorch import autograd
from npugen.hosts.pytorch.autocast import cast_to_a_column
from npugen.hosts.pytorch.batching import batched
from npugen.hosts.pytorch.kernel import Kernel, tensors_among
from npugen.hosts.pytorch.library import LIBRARY, tag_compile_cache
from npugen.hosts.pytorch.onnx import export_node, refuse_unknown_size, register_script_export
from npugen.hosts.pytorch.schema import parameters
from npugen.hosts.pytorch.shapes import output_shapes

# With just these keys no mode, transform or tracer lies between autograd and the kernel.
_PLAIN = (DispatchKeySet(DispatchKey.CPU) | DispatchKeySet(DispatchKey.AutogradCPU)).raw_repr()


class TorchOperator:
    """`torch.ops.npugen.NAME`."""

    def __init__(self, kernel: Kernel, name: str) -> None:
        self.kernel, self.name = kernel, name
        self.gradient: autograd.Gradient | None = None

    def define(self) -> None:
        LIBRARY.define(self.name + self._signature(), tags=(torch.Tag.pt2_compliant_tag,))
        LIBRARY.impl(self.name, self._run, "CompositeExplicitAutograd")
        LIBRARY.impl(self.name, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(f"npugen::{self.name}", self._trace, lib=LIBRARY)
        self.op = getattr(torch.ops.npugen, self.name).default

    def _signature(self) -> str:
        return _signature(parameters(self.kernel.entry), len(self.kernel.outputs))

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.kernel.run(args, kwargs)

    def _trace(self, /, *args: Any, **kwargs: Any) -> Any:
        # Only now, since the program may set a tag of its own at any time, and in any thread.
        tag_compile_cache()
        return self._fake(args, kwargs)

    def _fake(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _returned(self.kernel.fake(args, kwargs))

    def _autograd(self, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = keys.raw_repr() == _PLAIN
        if forward_ad._current_level >= 0:
            autograd.refuse_tangents(self.name, tensors_among(args))
        run = self._run if is_plain else self._below_autograd
        if is_grad_enabled() and _any_requires_grad(*args) and not torch.jit.is_tracing():
            return self._recorded(run, args, kwargs)
        return run(*args, **kwargs)

    def _recorded(self, run: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return autograd.record(
            self.name, self.gradient, functools.partial(run, **kwargs), kwargs, args
        )

    def _below_autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*args, **kwargs)


class Functional(TorchOperator):
    """It also has rules for `vmap`, for autocast and for the ONNX exporters."""

    def define(self) -> None:
        super().define()
        LIBRARY.impl(self.name, self._autocast, "AutocastCPU")
        torch.library.register_vmap(self.op, self._vmap, lib=LIBRARY)
        register_script_export(self.kernel.entry)

    def _autocast(self, /, *args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutocastCPU)):
            return self.op(*cast_to_a_column(self.kernel, args), **kwargs)

    def _vmap(self, info: Any, axes: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        return batched(self.kernel, self.op, info.batch_size, axes, args, kwargs)

    def _recorded(self, run: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return run(*args, **kwargs) if _is_exporting() else super()._recorded(run, args, kwargs)

    def _below_autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_exporting():
            return super()._below_autograd(*args, **kwargs)
        entry, arguments = self.kernel.entry, self.kernel.arguments(args, kwargs)
        shapes = output_shapes(entry, arguments, refuse_unknown_size)
        return export_node(entry, arguments, self.kernel.dtypes(arguments), shapes)


class InPlace(TorchOperator):
    """`NAME_` changes the inputs that the operator updates, and returns its other outputs."""

    def __init__(self, kernel: Kernel, name: str) -> None:
        super().__init__(kernel, name)
        self._sources = [spec.get("updates") for spec in kernel.entry["outputs"]]

    def _signature(self) -> str:
        declared = parameters(self.kernel.entry, [*filter(None, self._sources)])
        return _signature(declared, self._sources.count(None))

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self.kernel.arguments(args, kwargs)
        results = self.kernel.run(args, kwargs, tuple(x and given[x] for x in self._sources))
        return self._others(results if isinstance(results, tuple) else [results])

    def _fake(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._others(self.kernel.fake(args, kwargs))

    def _others(self, outputs: Sequence[torch.Tensor]) -> Any:
        return _returned(
            [x for x, source in zip(outputs, self._sources, strict=True) if not source]
        )

    def _autograd(self, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        given = self.kernel.arguments(args, kwargs)
        if is_grad_enabled() and _any_requires_grad(*args):
            raise RuntimeError(
                f"torch.ops.npugen.{self.name} has no gradient, as it works in place."
                f" Call {self.kernel.name} where you train"
            )
        torch.autograd.graph.increment_version([given[x] for x in self._sources if x])
        return super()._autograd(keys, *args, **kwargs)


class Partial(TorchOperator):
    """The operator of a gradient, whose first argument says which of its outputs are wanted."""

    def define(self) -> None:
        super().define()
        torch.library.register_vmap(self.op, self._vmap, lib=LIBRARY)

    def _signature(self) -> str:
        return f"({', '.join(['bool[] _wanted', *parameters(self.kernel.entry)])}) -> Tensor[]"

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        wanted, specs = args[0], self.kernel.entry["outputs"]
        out = (
            None if x or not spec.get("optional") else False
            for x, spec in zip(wanted, specs, strict=True)
        )
        results = self.kernel.run(args[1:], kwargs, tuple(out))
        return list(
            itertools.compress(results if isinstance(results, tuple) else [results], wanted)
        )

    def _fake(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return list(itertools.compress(self.kernel.fake(args[1:], kwargs), args[0]))

    def _recorded(self, run: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A second derivative goes through the whole operator, if that has a gradient."""
        results = getattr(torch.ops.npugen, self.kernel.name)(*args[1:], **kwargs)
        return list(
            itertools.compress(results if isinstance(results, tuple) else [results], args[0])
        )

    def _vmap(self, info: Any, axes: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(self.op, args[0])
        return batched(self.kernel, call, info.batch_size, axes[1:], args[1:], kwargs)


def _signature(declared: Sequence[str], results: int) -> str:
    return f"({', '.join(declared)}) -> ({', '.join(['Tensor'] * results)})"


def _returned(outputs: Sequence[torch.Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _is_exporting() -> bool:
    return torch.onnx.is_in_onnx_export() and not torch.jit.is_tracing()
