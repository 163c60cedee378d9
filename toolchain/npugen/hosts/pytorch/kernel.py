"""An operator on PyTorch's tensors: running it, and what it would give without running it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from npugen.hosts.columns import column_dtypes, hosted
from npugen.hosts.pytorch.shapes import output_shapes
from npugen.runtime import _native
from npugen.runtime.dtypes import DType
from npugen.runtime.folder import BuildFolder
from npugen.runtime.formats import Format
from npugen.runtime.manifest import Json
from npugen.runtime.operators import Operator, number_type
from npugen.runtime.signature import default_of
from npugen.runtime.tensor import Tensor

_DTYPES = {getattr(torch, dtype): dtype for dtype in DType}
_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_MOST_LAYOUTS = 256

_exchange = _native.Exchange(torch.Tensor)
_c_interface = ctypes.CDLL(torch._C.__file__)
_lender = (ctypes.c_void_p * 2)(
    ctypes.cast(_c_interface.torch_get_num_threads, ctypes.c_void_p),
    ctypes.cast(_c_interface.torch_parallel_for, ctypes.c_void_p),
)


class _Layout(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Plan(NamedTuple):
    """`formats` are those of the column that takes the tensors as NHWC, if one is to."""

    outputs: list[_Layout]
    formats: list[str] | None


class Kernel:
    """Its methods take `args` and `kwargs` as the dispatcher passes them."""

    def __init__(self, folder: BuildFolder, entry: Json) -> None:
        self.name: str = entry["name"]
        self.entry, self._columns = hosted(entry), entry["columns"]
        self.inputs = [spec["name"] for spec in entry["inputs"]]
        self.outputs = [spec["name"] for spec in entry["outputs"]]
        self.names = [*self.inputs, *(attr["name"] for attr in entry["attrs"])]
        tensors = entry["inputs"] + entry["outputs"]
        self.is_elementwise = all(spec["shape"] in ("[...]", "[]") for spec in tensors)
        self._reads_sizes = not self.is_elementwise and any(
            spec.get("value_depend") and not (spec.get("scalar") or spec.get("scalar_list"))
            for spec in entry["inputs"]
        )
        operator = functools.partial(Operator, folder, lender=ctypes.addressof(_lender))
        self._operator, self._labelled = operator(self.entry), operator(entry)
        self._plans: dict[tuple[Any, ...], _Plan | None] = {}

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """All by name. An input that is left out is None, and an attribute is its default."""
        arguments = dict.fromkeys(self.names) | dict(zip(self.names, args, strict=False), **kwargs)
        for attr in self.entry["attrs"]:
            if arguments[attr["name"]] is None:
                arguments[attr["name"]] = default_of(attr)
        return arguments

    def dtypes(self, arguments: Mapping[str, Any]) -> list[torch.dtype]:
        """Of the inputs and the outputs. Raises `TypeError` if no column fits."""
        kinds = [self._kind(arguments[name]) for name in self.inputs]
        return [getattr(torch, dtype) for dtype in column_dtypes(self.entry, kinds)]

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any = None) -> Any:
        """In `out`, an output may be a tensor to write to, or False to leave it out."""
        arrays, are_contiguous = _exchange.arrays(args)
        plan = None if are_contiguous else self._plan(args, kwargs)
        if (count := len(self.inputs)) < len(arrays):
            kwargs = dict(zip(self.names[count:], arrays[count:], strict=False), **kwargs)
            del arrays[count:]
        if plan:
            results = self._run_strided(plan, arrays, kwargs, out)
        elif out:
            results = self._operator(*arrays, **kwargs, out=tuple(_exchange.arrays(out)[0]))
        else:
            results = self._operator(*arrays, **kwargs)
        return tuple(map(_to_torch, results)) if type(results) is tuple else _to_torch(results)

    def fake(self, args: Sequence[Any], kwargs: Mapping[str, Any], device: Any = None) -> list[Any]:
        """The outputs, with the strides that `run` gives them and no values."""
        arguments, tensors = self.arguments(args, kwargs), tensors_among(args)
        dtypes = self.dtypes(arguments)[len(self.inputs) :]
        shapes = output_shapes(self.entry, arguments, _new_dynamic_size)
        device, models = device or (tensors[0].device if tensors else "cpu"), self._models(tensors)
        outputs = []
        for shape, dtype in zip(shapes, dtypes, strict=True):
            if self.is_elementwise and (alike := [x for x in models if x.shape == shape]):
                outputs.append(torch.empty_like(alike[0], dtype=dtype, device=device))
                continue
            follows = any(x.dim() == len(shape) and _is_channels_last(x) for x in models)
            layout = _CHANNELS_LAST[len(shape)] if follows else torch.contiguous_format
            outputs.append(torch.empty(shape, dtype=dtype, device=device, memory_format=layout))
        return outputs

    def _models(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The inputs whose order in memory the outputs take."""
        if self._reads_sizes:
            return []
        strided = (x for x in tensors if not x.is_contiguous())
        return [x for x in strided if self.is_elementwise or _is_channels_last(x)]

    def _kind(self, value: Any) -> DType | type | None:
        if not isinstance(value, torch.Tensor):
            items = value if isinstance(value, list | tuple) else [value]
            plain = [_SYMBOLIC[type(item)]() if type(item) in _SYMBOLIC else item for item in items]
            return None if value is None else number_type(plain, self.name)
        if value.dtype not in _DTYPES:
            raise TypeError(f"{self.name} has no column for {value.dtype}")
        return _DTYPES[value.dtype]

    def _plan(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Plan | None:
        """None if the outputs are contiguous."""
        key = (*kwargs, *map(_described, (*args, *kwargs.values())))
        try:
            return self._plans[key]
        except KeyError:
            plan = self._new_plan(args, kwargs) if self._models(tensors_among(args)) else None
        if len(self._plans) >= _MOST_LAYOUTS:
            self._plans.clear()
        return self._plans.setdefault(key, plan)

    def _new_plan(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Plan | None:
        try:
            outputs = self.fake(args, kwargs, "meta")
        except RuntimeError:
            return None  # The sizes do not fit, and the kernel says how.
        layouts = [_Layout(_DTYPES[x.dtype].numpy, tuple(x.shape), x.stride()) for x in outputs]
        arguments = self.arguments(args, kwargs)
        values = [*(arguments[name] for name in self.inputs), *outputs]
        dtypes = [_DTYPES[dtype] for dtype in self.dtypes(arguments)]
        for column in () if self.is_elementwise else self._columns:
            pairs = zip(values, column["formats"], strict=True)
            own = [(x, format) for x, format in pairs if not Format(format).as_listed]
            fits = all(format == Format.NHWC and getattr(x, "ndim", 0) == 4 for x, format in own)
            if own and fits and column["dtypes"] == dtypes:
                return _Plan(layouts, column["formats"])
        return _Plan(layouts, None)

    def _run_strided(self, plan: _Plan, arrays: list[Any], kwargs: dict[str, Any], out: Any) -> Any:
        given = _exchange.arrays(out or (None,) * len(self.outputs))[0]
        pairs = zip(given, plan.outputs, strict=True)
        new = tuple(_native.strided_array(*layout) if x is None else x for x, layout in pairs)
        if plan.formats:
            outputs = tuple(map(_labelled, new, plan.formats[len(self.inputs) :]))
            self._labelled(*map(_labelled, arrays, plan.formats), **kwargs, out=outputs)
        else:
            self._operator(*arrays, **kwargs, out=new)
        results = tuple(None if x is False else x for x in new)
        return results if len(results) > 1 else results[0]


def tensors_among(values: Sequence[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor)]


def _is_channels_last(tensor: torch.Tensor) -> bool:
    layout = _CHANNELS_LAST.get(tensor.dim())
    return layout is not None and bool(tensor.is_contiguous(memory_format=layout))


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride()
    return repr(value)


def _labelled(array: Any, format: str) -> Any:
    if format != Format.NHWC or array is False:
        return array
    return Tensor(array.transpose(0, 2, 3, 1), Format.NHWC)


def _new_dynamic_size() -> torch.SymInt:
    return torch.library.get_ctx().new_dynamic_size()


def _to_torch(array: NDArray[Any] | None) -> torch.Tensor | None:
    if array is None:
        return None
    if array.dtype.isbuiltin == 2:  # bfloat16, which NumPy itself lacks
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
