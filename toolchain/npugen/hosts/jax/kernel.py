"""An operator's call as a node of XLA's program. `host/xla.h` says what the node holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from npugen.hosts.columns import HOME, column_dtypes
from npugen.runtime import _native
from npugen.runtime.dtypes import DType
from npugen.runtime.folder import BuildFolder
from npugen.runtime.manifest import Json, digest
from npugen.runtime.operators import Operator, number_type, takes_numbers

_TARGET = f"{HOME}.call"
_WIDER = {DType.INT32: DType.INT64, DType.UINT32: DType.UINT64}

jax.ffi.register_ffi_target(_TARGET, _native.xla_handler(), platform="cpu")


class Kernel:
    """For a hosted entry. Its methods take the inputs in order, with None for one left out."""

    def __init__(self, folder: BuildFolder, entry: Json) -> None:
        self.entry, self.name = entry, entry["name"]
        self.inputs = [spec["name"] for spec in entry["inputs"]]
        self.outputs = [spec["name"] for spec in entry["outputs"]]
        self._operator = Operator(folder, entry)

    def call(
        self, inputs: Sequence[Any], attrs: Mapping[str, Any], wanted: Sequence[bool] | None = None
    ) -> list[Any]:
        """The outputs, with None for one that is optional and not `wanted`."""
        dtypes, specs = self._column(inputs), self.entry["outputs"]
        typed = list(zip(self.entry["inputs"], inputs, dtypes, strict=False))
        stand_ins = {spec["name"]: _stand_in(spec, x, dtype) for spec, x, dtype in typed}
        try:
            plan, shapes, packed = self._operator._rehearse(stand_ins | dict(attrs))
        except ValueError as fault:
            raise _ShapeError(str(fault)) from None
        key = int(digest([self.entry["fingerprint"], dtypes])[:15], 16)
        _native.offer_to_xla(key, plan)
        flags = zip(wanted or [True] * len(specs), specs, strict=True)
        kept = [is_wanted or "optional" not in spec for is_wanted, spec in flags]
        given = [None if x is None else x.shape for x in stand_ins.values()]
        every = [*given, *(shape if x else None for shape, x in zip(shapes, kept, strict=True))]
        words = [key, *map(_word, every, dtypes)]
        for values in packed:
            words += (
                [-1] if values is None else [len(values) // 8, *np.frombuffer(values, np.int64)]
            )
        made = [
            x
            for x in zip(every[len(given) :], dtypes[len(given) :], strict=True)
            if x[0] is not None
        ]
        node = jax.ffi.ffi_call(_TARGET, [_buffer(*x) for x in made], vmap_method="expand_dims")
        operands = (_widened(x, dtype) for _, x, dtype in typed if x is not None)
        results = node(*operands, words=np.array(words, np.int64))
        narrowed = (
            x[..., 0] if _is_halved(dtype) else x
            for x, (_, dtype) in zip(results, made, strict=True)
        )
        return [next(narrowed) if is_kept else None for is_kept in kept]

    def _column(self, inputs: Sequence[Any]) -> list[DType]:
        """Where JAX has no 64-bit integers, those of 32 bits stand for them."""
        kinds = list(map(self._kind, self.entry["inputs"], inputs))
        stand_ins = {} if jax.config.jax_enable_x64 else _WIDER
        columns = [
            list(zip(kinds, map(DType, x["dtypes"]), strict=False)) for x in self.entry["columns"]
        ]
        fitting = (
            pairs
            for wider in ({}, stand_ins)
            for pairs in columns
            if all(own in (kind, wider.get(kind)) for kind, own in pairs if isinstance(kind, DType))
        )
        if pairs := next(fitting, None):
            kinds = [own if isinstance(kind, DType) else kind for kind, own in pairs]
        dtypes = column_dtypes(self.entry, kinds)
        if DType.FLOAT64 in dtypes and not jax.config.jax_enable_x64:
            raise TypeError(f"{self.name} computes in float64 here; turn on jax_enable_x64")
        return dtypes

    def _kind(self, spec: Json, value: Any) -> DType | type | None:
        what = f"{self.name}: '{spec['name']}'"
        if value is None or takes_numbers(spec, value):
            return None if value is None else number_type(value, what)
        if not hasattr(value, "dtype"):
            raise TypeError(f"{what} must be an array, not {type(value).__name__}")
        if (name := jax.dtypes.canonicalize_dtype(value.dtype).name) not in {*DType}:
            raise TypeError(f"{self.name} has no column for {name}")
        return DType(name)


class _ShapeError(TypeError, ValueError):
    """JAX raises either for shapes that do not fit."""


def _stand_in(spec: Json, value: Any, dtype: DType) -> Any:
    """An array for the check of a call, which reads values only where the spec says so."""
    if value is None:
        return None
    if spec.get("value_depend") or takes_numbers(spec, value):
        return np.asarray(value, dtype.numpy)
    return np.broadcast_to(np.zeros((), dtype.numpy), value.shape)


def _is_halved(dtype: DType) -> bool:
    """Whether JAX, as it is set, can hold each element only as two of 32 bits."""
    return dtype in _WIDER.values() and not jax.config.jax_enable_x64


def _word(shape: Sequence[int] | None, dtype: DType) -> int:
    return -1 if shape is None else 2 * len(shape) + _is_halved(dtype)


def _buffer(shape: Any, dtype: DType) -> Any:
    held = jax.dtypes.canonicalize_dtype(dtype.numpy)
    return jax.ShapeDtypeStruct((*shape, 2) if _is_halved(dtype) else shape, held)


def _widened(value: Any, dtype: DType) -> Any:
    if _is_halved(dtype) and not isinstance(value, jax.Array):
        # JAX would drop the high halves of NumPy's integers and of Python's.
        return np.array(value, dtype.numpy, order="C")[..., None].view(f"{dtype.numpy.kind}4")
    low = jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype.numpy))
    if not _is_halved(dtype):
        return low
    return jnp.stack([low, jnp.zeros_like(low) if dtype.is_unsigned else low >> 31], -1)
