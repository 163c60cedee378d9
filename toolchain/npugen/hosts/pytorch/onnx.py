"""A PyTorch call as the ONNX node that the same spec serves, in both of PyTorch's exporters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

from npugen.hosts.columns import bits_attrs, column_dtypes
from npugen.runtime.dtypes import DType
from npugen.runtime.manifest import Json
from npugen.runtime.operators import number_type
from npugen.runtime.signature import attr_dtype

_DOMAIN = "npugen"
_OLDEST_OPSET = 9


def export_node(
    entry: Json,
    arguments: Mapping[str, Any],
    dtypes: Sequence[torch.dtype],
    shapes: Sequence[Sequence[Any]],
) -> Any:
    """What a call becomes while `torch.onnx.export` decomposes the program."""
    inputs = [
        _as_tensor(arguments[spec["name"]], dtype)
        for spec, dtype in zip(entry["inputs"], dtypes, strict=False)
    ]
    attrs = {attr["name"]: _attr_value(attr, arguments[attr["name"]]) for attr in entry["attrs"]}
    results = torch.onnx.ops.symbolic_multi_out(
        f"{_DOMAIN}::{entry['origin']['onnx']}",
        inputs,
        attrs | bits_attrs(entry, attrs),
        dtypes=dtypes[len(inputs) :],
        shapes=shapes,
        version=1,
    )
    return results[0] if len(shapes) == 1 else tuple(results)


def refuse_unknown_size() -> NoReturn:
    raise RuntimeError(
        "an npugen operator whose output size depends on a tensor's values exports to ONNX only"
        " with `dynamo=False`, or with that input declared as a `scalar_list`"
    )


def register_script_export(namespace: str, entry: Json) -> None:
    """For `torch.onnx.export(..., dynamo=False)`."""

    def node(graph: Any, *args: Any) -> Any:
        from torch.onnx import symbolic_helper

        def constant(position: int) -> Any:
            if symbolic_helper._is_none(args[position]):
                return None
            # The exporter has already rounded a list of floats to 32 bits, but not in its source.
            if isinstance(source := graph.original_node.inputsAt(position).toIValue(), list | str):
                return source
            return symbolic_helper._get_const(args[position], "t", entry["name"]).tolist()

        count = len(entry["inputs"])
        values = [
            constant(k) if spec.get("scalar") or spec.get("scalar_list") else args[k]
            for k, spec in enumerate(entry["inputs"])
        ]
        dtypes = column_dtypes(entry, [_traced_kind(entry, value) for value in values])
        inputs = [
            arg
            if value is None or value is arg
            else graph.op("Constant", value_t=torch.tensor(value, dtype=getattr(torch, dtype)))
            for arg, value, dtype in zip(args, values, dtypes, strict=False)
        ]
        given = {
            attr["name"]: _attr_value(attr, value)
            for k, attr in enumerate(entry["attrs"], count)
            if (value := constant(k)) is not None
        }
        kinds = {
            attr["name"]: "s" if attr["type"] == "string" else "if"[attr_dtype(attr).is_float]
            for attr in entry["attrs"]
        }
        attrs = {
            f"{name}_{kinds.get(name, 'i')}": value
            for name, value in (given | bits_attrs(entry, given)).items()
        }
        node_type = f"{_DOMAIN}::{entry['origin']['onnx']}"
        return graph.op(node_type, *inputs, **attrs, outputs=len(entry["outputs"]))

    torch.onnx.register_custom_op_symbolic(f"{namespace}::{entry['name']}", node, _OLDEST_OPSET)


def _traced_kind(entry: Json, value: Any) -> DType | type | None:
    """None for a tensor whose dtype was not traced, which then fits any column."""
    if not isinstance(value, torch.Value):
        return None if value is None else number_type(value, entry["name"])
    dtype = value.type().dtype() if isinstance(value.type(), torch.TensorType) else None
    return DType(str(dtype).removeprefix("torch.")) if dtype else None


def _as_tensor(value: Any, dtype: torch.dtype) -> torch.Tensor | None:
    if value is None or isinstance(value, torch.Tensor):
        return value
    if isinstance(value, list | tuple) and value:
        return torch.stack([torch.scalar_tensor(item, dtype=dtype) for item in value])
    return (
        torch.empty(0, dtype=dtype)
        if value in ([], ())
        else torch.scalar_tensor(value, dtype=dtype)
    )


def _attr_value(attr: Json, value: Any) -> Any:
    convert = str if attr["type"] == "string" else float if attr_dtype(attr).is_float else int
    return list(map(convert, value)) if isinstance(value, list | tuple) else convert(value)
