"""Registers a build with PyTorch, as `torch.ops.npugen.NAME`."""

from __future__ import annotations

import functools
import math
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.compiler.config
from numpy.typing import NDArray
from torch.autograd import forward_ad

from npugen.hosts.columns import NameClashError, column_dtypes, hosted_entries
from npugen.hosts.torch_onnx import export_node, refuse_unknown_size, register_script_export
from npugen.hosts.torch_shapes import output_shapes
from npugen.runtime.dtypes import DType
from npugen.runtime.folder import BuildFolder
from npugen.runtime.manifest import Json, digest
from npugen.runtime.operators import Operator, number_type
from npugen.runtime.signature import default_of

_ATTR_TYPES = {
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "list_int": "SymInt[]",
    "list_float": "float[]",
    "string": "str",
    "axis": "int",
}
_DTYPES = {getattr(torch, dtype): dtype for dtype in DType}
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}

_library = torch.library.Library("npugen", "FRAGMENT")
_lock = threading.Lock()
_digests: dict[str, str] = {}
# By name, a hash of the spec and of the release that worked out its shapes and dtypes.
_traced: dict[str, str] = {}


def register(folder: BuildFolder) -> Any:
    with _lock:
        entries = hosted_entries(folder.manifest["operators"])
        new = [entry for entry in entries if _digests.get(entry["name"]) != entry["digest"]]
        names = [entry["name"] for entry in new]
        names += [f"{entry['name']}_" for entry in new if _updated(entry)]
        for name in names:
            if hasattr(torch.ops.npugen, name) or names.count(name) > 1:
                raise NameClashError(
                    f"PyTorch already has another torch.ops.npugen.{name}; rename the operator,"
                    " or start a new process if it is an older build of it"
                )
        for entry in new:
            _TorchOperator(folder, entry).define()
            if _updated(entry):
                _InPlace(folder, entry).define()
            _digests[entry["name"]] = entry["digest"]
            _traced[entry["name"]] = entry["fingerprint"]
    return torch.ops.npugen


def _updated(entry: Json) -> list[str]:
    return [spec["updates"] for spec in entry["outputs"] if "updates" in spec]


def _tag_compile_cache() -> None:
    """PyTorch keys compiled graphs by an operator's name, which a new build of it has too."""
    config = torch.compiler.config
    others = re.sub(r"\+npugen-[0-9a-f]{16}", "", config.cache_key_tag)
    config.cache_key_tag = f"{others}+npugen-{digest(sorted(_traced.items()))[:16]}"


def _refusal(name: str) -> RuntimeError:
    return RuntimeError(
        f"torch.ops.npugen.{name} has no gradient: npugen builds forward kernels only."
        " Detach its inputs, or use PyTorch's own operators where you train"
    )


def _refuse_gradient(gradient: torch.Tensor, like: torch.Tensor, name: str) -> torch.Tensor:
    raise _refusal(name)


# As an operator it can be traced, so a compiled model fails only if it is asked for a gradient.
_library.define("_no_gradient(Tensor gradient, Tensor like, str name) -> Tensor")
_library.impl("_no_gradient", _refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "npugen::_no_gradient", lambda gradient, like, name: torch.empty_like(like), lib=_library
)


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(operator: _TorchOperator, kwargs: dict[str, Any], *args: Any) -> Any:
        return operator.below_autograd(args, kwargs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.operator_name = inputs[0].name
        ctx.inputs = [
            (value.shape, value.dtype) if needed else None
            for value, needed in zip(inputs, ctx.needs_input_grad, strict=True)
        ]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradient = next((each for each in gradients if each.is_floating_point()), gradients[0])
        refuse = functools.partial(torch.ops.npugen._no_gradient, gradient, name=ctx.operator_name)
        return tuple(
            like and refuse(gradient.new_empty(like[0], dtype=like[1])) for like in ctx.inputs
        )


class _TorchOperator:
    def __init__(self, folder: BuildFolder, entry: Json) -> None:
        self.name: str = entry["name"]
        self._entry = entry
        self._operator = Operator(folder, entry)
        self._specs = entry["inputs"] + entry["attrs"]
        self._names = [spec["name"] for spec in self._specs]
        tensors = entry["inputs"] + entry["outputs"]
        self._is_elementwise = all(spec["shape"] in ("[...]", "[]") for spec in tensors)

    def define(self) -> None:
        _library.define(self._schema(()), tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(self.name, self._run, "CompositeExplicitAutograd")
        _library.impl(self.name, self._autograd, "Autograd")
        torch.library.register_fake(f"npugen::{self.name}", self._trace, lib=_library)
        self._op = getattr(torch.ops.npugen, self.name).default
        register_script_export(self._entry)

    def below_autograd(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self._op(*args, **kwargs)

    def _schema(self, mutated: Sequence[str]) -> str:
        """A default may stand only where all later arguments have one, or after `*`."""
        inputs, attrs = self._entry["inputs"], self._entry["attrs"]
        declared = [_declare_input(spec, mutated) for spec in inputs]
        for k in range(len(inputs)):
            if all("default" in later for later in inputs[k:]):
                declared[k] += "=None"
        optional = ["default" in spec for spec in (inputs[-1], *attrs)]
        declared += ["*"] * (optional != sorted(optional)) + list(map(_declare_attr, attrs))
        returns = ", ".join(["Tensor"] * (len(self._entry["outputs"]) - len(mutated)))
        return f"{self.name}{'_' * bool(mutated)}({', '.join(declared)}) -> ({returns})"

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """All by name. An input that is left out is None, and an attribute is its default."""
        arguments = dict.fromkeys(self._names) | dict(
            zip(self._names, args, strict=False), **kwargs
        )
        for attr in self._entry["attrs"]:
            if arguments[attr["name"]] is None:
                arguments[attr["name"]] = default_of(attr)
        return arguments

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_elementwise and not all(t.is_contiguous() for t in _tensors(args)):
            out = self._fake(*args, **kwargs)  # So that the strides are those that were traced.
            self._call(args, kwargs, out)
            return out
        results = self._call(args, kwargs, None)
        return tuple(map(_to_torch, results)) if type(results) is tuple else _to_torch(results)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
        return self._operator(**dict(zip(self._names, map(_to_numpy, args))), **kwargs, out=out)  # noqa: B905

    def _dtypes(self, arguments: Mapping[str, Any]) -> list[torch.dtype]:
        kinds = [self._kind(arguments[spec["name"]]) for spec in self._entry["inputs"]]
        return [getattr(torch, dtype) for dtype in column_dtypes(self._entry, kinds)]

    def _kind(self, value: Any) -> DType | type | None:
        if not isinstance(value, torch.Tensor):
            items = value if isinstance(value, list | tuple) else [value]
            plain = [_SYMBOLIC[type(item)]() if type(item) in _SYMBOLIC else item for item in items]
            return None if value is None else number_type(plain, self.name)
        if value.dtype not in _DTYPES:
            raise TypeError(f"{self.name} has no column for {value.dtype}")
        return _DTYPES[value.dtype]

    def _trace(self, /, *args: Any, **kwargs: Any) -> Any:
        # Only now, since the program may set a tag of its own at any time, and in any thread.
        _tag_compile_cache()
        return self._fake(*args, **kwargs)

    def _fake(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        dtypes = self._dtypes(arguments)[len(self._entry["inputs"]) :]
        tensors = _tensors(args)
        strided = [t for t in tensors if self._is_elementwise and not t.is_contiguous()]
        device = tensors[0].device if tensors else "cpu"
        shapes = output_shapes(self._entry, arguments, _new_dynamic_size)
        outputs = []
        for shape, dtype in zip(shapes, dtypes, strict=True):
            if model := [tensor for tensor in strided if tensor.shape == shape]:
                outputs.append(torch.empty_like(model[0], dtype=dtype))
            else:
                outputs.append(torch.empty(shape, dtype=dtype, device=device))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors = _tensors(args)
        if torch.onnx.is_in_onnx_export() and not torch.jit.is_tracing():
            arguments = self._arguments(args, kwargs)
            shapes = output_shapes(self._entry, arguments, refuse_unknown_size)
            return export_node(self._entry, arguments, self._dtypes(arguments), shapes)
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise _refusal(self.name)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            if torch._C._are_functorch_transforms_active():
                raise _refusal(self.name)
            if not torch.jit.is_tracing():
                return _WithoutGradient.apply(self, kwargs, *args)
        return self.below_autograd(args, kwargs)


class _InPlace(_TorchOperator):
    """`NAME_` changes the inputs that the operator updates, and returns its other outputs."""

    def define(self) -> None:
        name = f"{self.name}_"
        _library.define(self._schema(_updated(self._entry)), tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(name, self._run, "CompositeExplicitAutograd")
        _library.impl(name, self._autograd, "Autograd")
        torch.library.register_fake(f"npugen::{name}", self._trace, lib=_library)
        self._op = getattr(torch.ops.npugen, name).default

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        given, specs = self._arguments(args, kwargs), self._entry["outputs"]
        has_others = len(specs) > len(_updated(self._entry))
        new = self._fake(*args, **kwargs) if has_others else [None] * len(specs)
        out = [given.get(spec.get("updates"), x) for spec, x in zip(specs, new, strict=True)]
        self._call(args, kwargs, tuple(map(_to_numpy, out)))
        return self._others(out)

    def _trace(self, /, *args: Any, **kwargs: Any) -> Any:
        outputs = super()._trace(*args, **kwargs)
        return self._others(outputs if isinstance(outputs, tuple) else [outputs])

    def _others(self, outputs: Sequence[torch.Tensor]) -> Any:
        pairs = zip(self._entry["outputs"], outputs, strict=True)
        others = tuple(output for spec, output in pairs if "updates" not in spec)
        return others[0] if len(others) == 1 else others or None

    def _autograd(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors, given = _tensors(args), self._arguments(args, kwargs)
        is_dual = any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)
        if is_dual or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            raise _refusal(f"{self.name}_")
        torch.autograd.graph.increment_version([given[name] for name in _updated(self._entry)])
        return self.below_autograd(args, kwargs)


def _new_dynamic_size() -> torch.SymInt:
    return torch.library.get_ctx().new_dynamic_size()


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def _to_numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype is torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(DType.BFLOAT16.numpy)
    return value.detach().numpy()


def _to_torch(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype.type.__name__ == DType.BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _declare_input(spec: Json, mutated: Sequence[str]) -> str:
    if spec["name"] in mutated:
        return f"Tensor(a{mutated.index(spec['name'])}!) {spec['name']}"
    kind = "Scalar" if spec.get("scalar") else "Scalar[]" if spec.get("scalar_list") else "Tensor"
    return f"{kind}{'?' * ('default' in spec)} {spec['name']}"


def _declare_attr(attr: Json) -> str:
    kind, default = _ATTR_TYPES[attr["type"]], default_of(attr)
    values = list(default) if isinstance(default, tuple) else [default]
    if default is None:
        return f"{kind} {attr['name']}"
    if isinstance(default, str) and re.fullmatch(r"\w*", default, re.ASCII):
        return f'{kind} {attr["name"]}="{default}"'
    if isinstance(default, str) or not all(map(math.isfinite, values)):
        return f"{kind}? {attr['name']}=None"  # A schema cannot spell these.
    return f"{kind} {attr['name']}={values if isinstance(default, tuple) else default}"
