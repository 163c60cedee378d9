"""Registers a build with TensorFlow."""

from __future__ import annotations

import ctypes
import functools
import inspect
import operator
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry

from npugen.hosts.columns import (
    NameClashError,
    bits_attrs,
    column_dtypes,
    host_library,
    hosted_entries,
    tensorflow_type_attrs,
)
from npugen.hosts.tensorflow_gradients import register_gradient
from npugen.runtime import _native
from npugen.runtime.dtypes import DType
from npugen.runtime.errors import LoadError
from npugen.runtime.folder import BuildFolder
from npugen.runtime.help import docstring, python_signature
from npugen.runtime.manifest import Json
from npugen.runtime.operators import number_type, takes_numbers
from npugen.runtime.signature import attr_dtype, default_of
from npugen.runtime.threads import get_num_threads

# An attribute's field in an AttrValue, and its value.
_Attr = tuple[str, Any]
_ATTR_FIELDS: dict[DType, tuple[str, Callable[[Any], Any]]] = {
    DType.INT64: ("i", operator.index),
    DType.FLOAT64: ("f", float),
    DType.BOOL: ("b", bool),
}

_lock = threading.Lock()
# By op type: the operator's digest, and the folder that its kernels are still to load from.
_registered: dict[str, tuple[str, BuildFolder]] = {}


def register(folder: BuildFolder) -> SimpleNamespace:
    entries = {e["origin"]["tensorflow"]: e for e in hosted_entries(folder.manifest["operators"])}
    with _lock:
        new = [op_type for op_type, entry in entries.items() if _is_new(op_type, entry)]
        if new:
            folder.load(host_library(folder, "tensorflow"), _load)
        _registered.update((op_type, (entries[op_type]["digest"], folder)) for op_type in new)
        functions = {entry["name"]: _function(entry) for entry in entries.values()}
        for entry in entries.values():
            if (name := entry.get("grad", {}).get("op")) in functions:
                register_gradient(entry, folder.manifest["operators"][name], functions[name])
    return SimpleNamespace(**functions)


def _is_new(op_type: str, entry: Json) -> bool:
    if op_def_registry.get(op_type) is None:
        return True
    if op_type in _registered and _registered[op_type][0] == entry["digest"]:
        return False
    raise NameClashError(
        f"TensorFlow already has another op {op_type}; give `{entry['name']}` its own"
        " `origin: {tensorflow: ...}`, or start a new process if it is an older build of it"
    )


def _load(path: str) -> None:
    try:
        tf.load_library(path)
    except tf.errors.OpError as fault:
        raise OSError(fault.message) from None
    get_num_threads()  # Settles the default before the first kernel runs.
    ctypes.CDLL(path).npugen_use_host(ctypes.c_void_p(_native.HOST_ADDRESS))


def _function(entry: Json) -> Callable[..., Any]:
    """The op with the operator's own Python signature, and `name` in place of `out`.

    The wrappers that TensorFlow generates would break on an argument called `len` or `print`.
    """
    *parameters, out = python_signature(entry).parameters.values()
    takes_name = all(parameter.name != "name" for parameter in parameters)
    signature = inspect.Signature([*parameters, *[out.replace(name="name")] * takes_name])

    @functools.cache
    def column_for(*kinds: DType | type | None) -> tuple[list[DType], dict[str, _Attr]]:
        return column_dtypes(entry, kinds), {
            key: ("i", v) if isinstance(v, int) else ("type", tf.as_dtype(str(v)).as_datatype_enum)
            for key, v in tensorflow_type_attrs(entry, kinds).items()
        }

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        values = [_as_argument(entry, spec, given[spec["name"]]) for spec in entry["inputs"]]
        dtypes, type_attrs = column_for(*(_dtype_of(entry, value) for value in values))
        pairs = zip(values, dtypes, strict=False)
        inputs = [tf.convert_to_tensor(v, str(dtype)) for v, dtype in pairs if v is not None]
        attrs = {attr["name"]: _attr_value(attr, given[attr["name"]]) for attr in entry["attrs"]}
        attrs |= _exact_floats(entry, attrs, dtypes)
        results = _apply(entry, inputs, attrs | type_attrs, given["name"] if takes_name else None)
        return tuple(results) if len(results) > 1 else results[0]

    call = tf.autograph.experimental.do_not_convert(call)
    call.__name__ = call.__qualname__ = entry["name"]
    call.__doc__ = docstring(entry)
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _exact_floats(entry: Json, attrs: dict[str, _Attr], dtypes: list[DType]) -> dict[str, _Attr]:
    bits = bits_attrs(entry, {name: value for name, (_, value) in attrs.items()})
    if not bits or bits.keys() <= _attr_names(entry["origin"]["tensorflow"]):
        return {name: ("i", values) for name, values in bits.items()}
    if DType.FLOAT64 in dtypes:
        raise LoadError(
            f"the library of {entry['name']} would round a float attribute to 32 bits;"
            " run `npugen build` again"
        )
    return {}


@functools.cache
def _attr_names(op_type: str) -> set[str]:
    return {attr.name for attr in op_def_registry.get(op_type).attr}


def _apply(entry: Json, inputs: list[Any], attrs: dict[str, _Attr], name: str | None) -> Any:
    op_type = entry["origin"]["tensorflow"]
    flat = tuple(item for key, (_, value) in attrs.items() for item in (key, value))
    if tf.executing_eagerly():
        count = len(entry["outputs"])
        results = execute.execute(op_type.encode(), count, inputs, flat, context.context(), name)
    else:
        protos = {
            key: tf.compat.v1.AttrValue(**{"list": {f: v}} if isinstance(v, list) else {f: v})
            for key, (f, v) in attrs.items()
        }
        graph = tf.compat.v1.get_default_graph()
        results = graph.create_op(op_type, inputs, name=name, attrs=protos).outputs
    # Unless a tape knows of the op, it gives no gradient instead of an error.
    execute.record_gradient(op_type, inputs, flat, results)
    return results


def _attr_value(attr: Json, value: Any) -> _Attr:
    field, convert = (
        ("s", str.encode) if attr["type"] == "string" else _ATTR_FIELDS[attr_dtype(attr)]
    )
    value = default_of(attr) if value is None else value
    return field, list(map(convert, value)) if attr["type"].startswith("list_") else convert(value)


def _as_argument(entry: Json, spec: Json, value: Any) -> Any:
    """A tensor, None, or Python numbers that will take the column's dtype."""
    if value is None and "default" not in spec:
        raise TypeError(f"{entry['name']}: the input '{spec['name']}' is missing")
    return value if value is None or takes_numbers(spec, value) else tf.convert_to_tensor(value)


def _dtype_of(entry: Json, value: Any) -> DType | type | None:
    if not tf.is_tensor(value):
        return None if value is None else number_type(value, entry["name"])
    if value.dtype.name not in set(DType):
        raise TypeError(f"{entry['name']} has no column for {value.dtype.name}")
    return DType(value.dtype.name)
