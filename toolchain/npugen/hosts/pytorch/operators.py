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
from npugen.hosts.pytorch.compile_cache import FINGERPRINTS, tag_compile_cache
from npugen.hosts.pytorch.kernel import Kernel, tensors_among
from npugen.hosts.pytorch.onnx import export_node, refuse_unknown_size, register_script_export
from npugen.hosts.pytorch.schema import parameters
from npugen.hosts.pytorch.shapes import output_shapes

# With just these keys no mode, transform or tracer lies between autograd and the kernel.
_PLAIN = (DispatchKeySet(DispatchKey.CPU) | DispatchKeySet(DispatchKey.AutogradCPU)).raw_repr()


class TorchOperator:
    """`torch.ops.NAMESPACE.NAME`."""

    def __init__(self, kernel: Kernel, namespace: str, name: str) -> None:
        self.kernel, self.namespace, self.name = kernel, namespace, name
        self.path = f"torch.ops.{namespace}.{name}"
        self.gradient: autograd.Gradient | None = None

    def define(self) -> None:
        library = self._library = torch.library.Library(self.namespace, "FRAGMENT")
        library.define(self.name + self.schema(), tags=(torch.Tag.pt2_compliant_tag,))
        library.impl(self.name, self._run, "CompositeExplicitAutograd")
        library.impl(self.name, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(f"{self.namespace}::{self.name}", self._trace, lib=library)
        self.op = getattr(getattr(torch.ops, self.namespace), self.name).default

    def undefine(self) -> None:
        self._library._destroy()

    def rebind(self, kernel: Kernel) -> None:
        """To a kernel with the same schema."""
        self.kernel, self.gradient = kernel, None

    def schema(self) -> str:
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
            autograd.refuse_tangents(self.path, tensors_among(args))
        run = self._run if is_plain else self._below_autograd
        if is_grad_enabled() and _any_requires_grad(*args) and not torch.jit.is_tracing():
            return self._recorded(run, args, kwargs)
        return run(*args, **kwargs)

    def _recorded(self, run: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return autograd.record(
            self.path, self.gradient, functools.partial(run, **kwargs), kwargs, args
        )

    def _below_autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*args, **kwargs)


class Functional(TorchOperator):
    """It also has rules for `vmap`, for autocast and for the ONNX exporters."""

    def define(self) -> None:
        super().define()
        self._library.impl(self.name, self._autocast, "AutocastCPU")
        torch.library.register_vmap(self.op, self._vmap, lib=self._library)
        register_script_export(self.namespace, self.kernel.entry)

    def rebind(self, kernel: Kernel) -> None:
        super().rebind(kernel)
        register_script_export(self.namespace, kernel.entry)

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

    @property
    def _sources(self) -> list[Any]:
        return [spec.get("updates") for spec in self.kernel.entry["outputs"]]

    def schema(self) -> str:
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
                f"{self.path} has no gradient, as it works in place."
                f" Call {self.kernel.name} where you train"
            )
        torch.autograd.graph.increment_version([given[x] for x in self._sources if x])
        return super()._autograd(keys, *args, **kwargs)


class Partial(TorchOperator):
    """The operator of a gradient, whose first argument says which of its outputs are wanted."""

    def define(self) -> None:
        super().define()
        torch.library.register_vmap(self.op, self._vmap, lib=self._library)

    def schema(self) -> str:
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
        name = self.kernel.name
        if FINGERPRINTS[f"{self.namespace}::{name}"] != self.kernel.entry["fingerprint"]:
            raise RuntimeError(f"{name} has been replaced since the forward pass")
        results = getattr(getattr(torch.ops, self.namespace), name)(*args[1:], **kwargs)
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
