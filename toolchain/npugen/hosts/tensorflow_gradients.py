"""Tells TensorFlow's tapes which op is the gradient of which."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from npugen.hosts.columns import exact_floats, tensorflow_ports
from npugen.runtime.manifest import Json
from npugen.runtime.signature import bits_name

_registered: set[str] = set()


def register_gradient(entry: Json, backward: Json, function: Callable[..., Any]) -> None:
    """`function` calls the operator `backward`."""
    if (op_type := entry["origin"]["tensorflow"]) not in _registered:
        _registered.add(op_type)

        @tf.RegisterGradient(op_type)  # type: ignore[untyped-decorator]
        def gradient(op: Any, *given: Any) -> list[Any]:
            return _gradients(entry, backward, function, op, given)


def _gradients(
    entry: Json, backward: Json, function: Callable[..., Any], op: Any, given: tuple[Any, ...]
) -> list[Any]:
    link, flat = entry["grad"], iter(op.inputs)
    inputs = {
        spec["name"]: next(flat) if not port.count_attr or op.get_attr(port.count_attr) else None
        for spec, port in zip(entry["inputs"], tensorflow_ports(entry), strict=False)
    }
    names = [spec["name"] for spec in entry["outputs"]]
    gradients = [
        tf.zeros_like(op.outputs[at]) if given[at] is None else given[at]
        for at in map(names.index, link["outputs"])
    ]
    saved = (op.outputs[names.index(name)] for name in link["saved"])
    taken = {attr["name"] for attr in backward["attrs"]}
    attrs = {x["name"]: _attribute(entry, x, op) for x in entry["attrs"] if x["name"] in taken}
    results = function(*inputs.values(), *gradients, *saved, **attrs)
    found = dict(
        zip(link["inputs"], results if isinstance(results, tuple) else [results], strict=True)
    )
    present = ((name, x) for name, x in inputs.items() if x is not None)
    return [
        _summed_to(found[name], x) if name in found else _unknown(entry, name, op, at)
        for at, (name, x) in enumerate(present)
    ]


def _attribute(entry: Json, attr: Json, op: Any) -> Any:
    value, bits = op.get_attr(attr["name"]), []
    if not (name := bits_name(entry, attr)):
        return value.decode() if isinstance(value, bytes) else value
    with contextlib.suppress(KeyError):  # An eager op has only the attributes that it was given.
        bits = op.get_attr(name)
    return exact_floats(attr, value, bits)


def _summed_to(gradient: Any, like: Any) -> Any:
    """Over the axes along which the call stretched `like`."""
    if like.shape.is_fully_defined() and like.shape == gradient.shape:
        return gradient
    axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(like), s1=tf.shape(gradient))[0]
    return tf.reshape(tf.reduce_sum(gradient, axes), tf.shape(like))


def _unknown(entry: Json, name: str, op: Any, position: int) -> Any:
    """For an input that `grad` leaves out. TensorFlow would take None for zeros."""
    value = op.inputs[position]
    if not value.dtype.is_floating or position in (getattr(op, "skip_input_indices", None) or ()):
        return None
    if isinstance(op, tf.Operation):
        # A graph's gradient is made for all its inputs, whether or not anyone will ask.
        return tf.fill(tf.shape(value), tf.constant(math.nan, value.dtype))
    raise LookupError(f"{entry['name']} has no gradient for '{name}'; list it under `grad`")
