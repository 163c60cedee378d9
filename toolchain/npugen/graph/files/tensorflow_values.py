"""TensorFlow's dtypes, shapes, tensors and attributes as plain values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto import types_pb2

from npugen.graph.model import Shape
from npugen.graph.values import short_decimal
from npugen.runtime.dtypes import DType

# Each dtype's name, and the field of a TensorProto that lists its values.
_STORAGE = {
    DType.FLOAT16: ("HALF", "half_val"),
    DType.BFLOAT16: ("BFLOAT16", "half_val"),
    DType.FLOAT32: ("FLOAT", "float_val"),
    DType.FLOAT64: ("DOUBLE", "double_val"),
    DType.INT8: ("INT8", "int_val"),
    DType.INT16: ("INT16", "int_val"),
    DType.INT32: ("INT32", "int_val"),
    DType.INT64: ("INT64", "int64_val"),
    DType.UINT8: ("UINT8", "int_val"),
    DType.UINT16: ("UINT16", "int_val"),
    DType.UINT32: ("UINT32", "uint32_val"),
    DType.UINT64: ("UINT64", "uint64_val"),
    DType.BOOL: ("BOOL", "bool_val"),
}
CODES = {dtype: types_pb2.DataType.Value(f"DT_{name}") for dtype, (name, _) in _STORAGE.items()}
DTYPES = {code: dtype for dtype, code in CODES.items()}


def to_shape(shape: Any) -> Shape | None:
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def to_array(tensor: Any) -> NDArray[Any]:
    dtype = DTYPES[tensor.dtype]
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, dtype.numpy).reshape(shape)
    field = _STORAGE[dtype][1]
    listed = getattr(tensor, field)[:] or [0]
    # The last value stands for all that follow it.
    listed = (listed + listed[-1:] * (math.prod(shape) - len(listed)))[: math.prod(shape)]
    if field == "half_val":
        return np.array(listed).astype(np.uint16).view(dtype.numpy).reshape(shape)
    return np.array(listed).astype(dtype.numpy).reshape(shape)


def read_attr(attr: Any) -> Any:
    match attr.WhichOneof("value"):
        case "i" | "b" as field:
            return getattr(attr, field)
        case "f":
            return short_decimal(attr.f)
        case "s":
            return attr.s.decode(errors="replace")
        case "type":
            return DTYPES.get(attr.type, attr.type)
        case "shape":
            return to_shape(attr.shape)
        case "tensor" if attr.tensor.dtype in DTYPES:
            return to_array(attr.tensor)
        case "list" if not (attr.list.shape or attr.list.tensor or attr.list.func):
            listed = attr.list
            return (
                *listed.i,
                *listed.b,
                *map(short_decimal, listed.f),
                *(value.decode(errors="replace") for value in listed.s),
                *(DTYPES.get(code, code) for code in listed.type),
            )
    return attr.SerializeToString()


def write_attr(attr: Any, value: Any) -> None:
    match value:
        case DType():
            attr.type = CODES[value]
        case bool():
            attr.b = value
        case int():
            attr.i = value
        case float():
            attr.f = value
        case np.ndarray():
            attr.list.SetInParent()
            (attr.list.f if value.dtype.kind == "f" else attr.list.i).extend(value.tolist())
        case _:
            attr.list.SetInParent()
            attr.list.type.extend(CODES[dtype] for dtype in value)
