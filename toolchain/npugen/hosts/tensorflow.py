"""Registers a build with TensorFlow."""

from __future__ import annotations

import ctypes
import functools
import inspect
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from npugen.hosts.columns import (
    NameClashError,
    column_dtypes,
    host_library,
    hosted_entries,
    tensorflow_ports,
)
from npugen.runtime import _native
from npugen.runtime.dtypes import DType
from npugen.runtime.folder import BuildFolder
from npugen.runtime.help import docstring, python_signature
from npugen.runtime.manifest import Json
from npugen.runtime.operators import number_type, takes_numbers
from npugen.runtime.threads import get_num_threads

_lock = threading.Lock()
# By op type: the operator's digest, its raw op, and the folder that its kernels load from.
_registered: dict[str, tuple[str, Callable[..., Any], BuildFolder]] = {}


def register(folder: BuildFolder) -> SimpleNamespace:
    entries = {e["origin"]["tensorflow"]: e for e in hosted_entries(folder.manifest["operators"])}
    with _lock:
        new = [op_type for op_type, entry in entries.items() if _is_new(op_type, entry)]
        module = folder.load(host_library(folder, "tensorflow"), _load) if new else None
        for op_type in new:
            _registered[op_type] = entries[op_type]["digest"], getattr(module, op_type), folder
    return SimpleNamespace(
        **{e["name"]: _function(e, _registered[op_type][1]) for op_type, e in entries.items()}
    )


def _is_new(op_type: str, entry: Json) -> bool:
    if op_def_registry.get(op_type) is None:
        return True
    if op_type in _registered and _registered[op_type][0] == entry["digest"]:
        return False
    raise NameClashError(
        f"TensorFlow already has another op {op_type}; give `{entry['name']}` its own"
        " `origin: {tensorflow: ...}`, or start a new process if it is an older build of it"
    )


def _load(path: str) -> Any:
    try:
        module = tf.load_op_library(path)
    except tf.errors.OpError as fault:
        raise OSError(fault.message) from None
    get_num_threads()  # Settles the default before the first kernel runs.
    ctypes.CDLL(path).npugen_use_host(ctypes.c_void_p(_native.HOST_ADDRESS))
    return module


def _function(entry: Json, raw_op: Callable[..., Any]) -> Callable[..., Any]:
    """The op with the operator's own Python signature, and `name` in place of `out`."""
    ports, inputs = tensorflow_ports(entry), entry["inputs"]
    *parameters, out = python_signature(entry).parameters.values()
    if all(parameter.name != "name" for parameter in parameters):
        parameters.append(out.replace(name="name"))
    signature = inspect.Signature(parameters)
    keywords = inspect.signature(raw_op).parameters
    dtypes_for = functools.cache(functools.partial(column_dtypes, entry))

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        values = [_as_argument(spec, given.pop(spec["name"])) for spec in inputs]
        dtypes = dtypes_for(tuple(_dtype_of(entry, value) for value in values))
        for port, dtype, value in zip(ports, dtypes, values, strict=False):
            tensors = [] if value is None else [tf.convert_to_tensor(value, str(dtype))]
            given[port.name] = tensors if port.count_attr or not tensors else tensors[0]
        # A type attribute is a keyword only where no input has it.
        types = {p.type_attr: str(d) for p, d in zip(ports, dtypes, strict=True)}
        given |= {attr: dtype for attr, dtype in types.items() if attr in keywords}
        # TensorFlow adds an underscore to a name that it takes for reserved.
        results = raw_op(**{k if k in keywords else f"{k}_": v for k, v in given.items()})
        return tuple(results) if len(entry["outputs"]) > 1 else results

    call = tf.autograph.experimental.do_not_convert(call)
    call.__name__ = call.__qualname__ = entry["name"]
    call.__doc__ = docstring(entry)
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _as_argument(spec: Json, value: Any) -> Any:
    """A tensor, None, or Python numbers that will take the column's dtype."""
    return value if value is None or takes_numbers(spec, value) else tf.convert_to_tensor(value)


def _dtype_of(entry: Json, value: Any) -> DType | type | None:
    if not tf.is_tensor(value):
        return None if value is None else number_type(value, entry["name"])
    if value.dtype.name not in set(DType):
        raise TypeError(f"{entry['name']} has no column for {value.dtype.name}")
    return DType(value.dtype.name)
