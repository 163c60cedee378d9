"""A column's signature, from the manifest to the records of `npugen/host/signature.h`.

In the manifest an expression is an integer, the name of a symbol, or `[op, dtype, *operands]`.
"""

from __future__ import annotations

import ctypes
import struct
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.runtime.manifest import Json

Expression = int | str | list[Any]

Op = IntEnum(
    "Op",
    "CONST SYMBOL ATTR INDEX READ CAST SELECT AND OR NOT XOR EQ NE LT LE GT GE ISNAN"
    " ADD SUB MUL NEG FLOORDIV MOD POW ABS MIN MAX DIV FLOOR CEIL ROUND SQRT"
    " BITAND BITOR BITXOR INVERT SHL SHR FOLD",
    start=0,
)


class Kind(IntEnum):
    INT = 0
    UINT = 1
    FLOAT = 2
    BFLOAT = 4
    BOOL = 6


class Part(IntEnum):
    WHOLE = 0
    OUTER = 1
    INNER = 2


# In these records a list or a string is a pointer, and another record is held in place.
class Dtype(NamedTuple):
    kind: Kind
    bytes: int


class Node(NamedTuple):
    op: Op
    dtype: Dtype
    value: int
    operand_count: int
    operands: list[Node]


class Axis(NamedTuple):
    text: str
    size: Node
    symbol: int
    scale: int
    offset: int


class StoredAxis(NamedTuple):
    axis: int
    part: Part
    block: int


class Parameter(NamedTuple):
    name: str
    shape: str
    dtype: Dtype
    is_batched: bool
    rank: int
    axes: list[Axis]
    stored_rank: int
    stored_axes: list[StoredAxis]
    is_broadcast: bool
    is_optional: bool
    fill: int
    axis_attr: int
    updates: int


class Attribute(NamedTuple):
    name: str
    bits_name: str
    dtype: Dtype
    is_list: bool
    length: Node
    default_length: int
    defaults: list[int]
    is_text: bool
    has_choices: bool
    word_count: int
    words: list[str]


class Requirement(NamedTuple):
    condition: Node
    message: str


class Merge(NamedTuple):
    outer: int
    inner: int


class Signature(NamedTuple):
    name: str
    is_elementwise: bool
    loops_over_sizes: bool
    input_count: int
    output_count: int
    parameters: list[Parameter]
    attr_count: int
    attrs: list[Attribute]
    symbol_count: int
    symbols: list[str]
    requirement_count: int
    requirements: list[Requirement]
    merge_count: int
    merges: list[Merge]
    steps: Node


def binary_of(entry: Json, column: Json) -> Json:
    """The binary that serves one column of an operator's entry."""
    return dict(entry["binaries"][str(column["binary"])])


def attr_dtype(attr: Json) -> DType:
    """As a kernel gets it."""
    element = attr["type"].removeprefix("list_")
    return {"float": DType.FLOAT64, "bool": DType.BOOL}.get(element, DType.INT64)


def bits_name(entry: Json, attr: Json) -> str:
    """Graphs hold floats in 32 bits. This second attribute of a node has a float's 64, as ints."""
    items = (item for group in ("inputs", "outputs", "attrs") for item in entry[group])
    taken, name = {item["name"].lower() for item in items}, f"{attr['name']}_bits"
    while name.lower() in taken:
        name += "_"
    return name if attr_dtype(attr).is_float else ""


def plain_value(stored: Any) -> Any:
    """A number or a list of the manifest, which holds infinities and NaN as strings."""
    if isinstance(stored, list):
        return tuple(map(plain_value, stored))
    return float(stored) if isinstance(stored, str) else stored


def default_of(spec: Json, otherwise: Any = None) -> Any:
    """Of an input or an attribute."""
    stored = spec.get("default", otherwise)
    return stored if spec.get("type") == "string" else plain_value(stored)


class Describer:
    """Makes the `Signature` of one column."""

    def __init__(self, entry: Json, column: Json) -> None:
        self._entry = entry
        self._dtypes = list(map(DType, column["dtypes"]))
        self._described = binary_of(entry, column)["signature"]

    def signature(self) -> Signature:
        entry, described = self._entry, self._described
        tensors = zip(
            entry["inputs"] + entry["outputs"], described["tensors"], self._dtypes, strict=True
        )
        parameters = [self._parameter(*tensor) for tensor in tensors]
        requirements = [
            Requirement(self._node(item["condition"]), item["message"])
            for item in described["requires"]
        ]
        merges = [Merge(*map(described["symbols"].index, x)) for x in described.get("merges", ())]
        return Signature(
            entry["name"],
            not any(parameter.rank for parameter in parameters),
            described["loops_over_sizes"],
            len(entry["inputs"]),
            len(entry["outputs"]),
            parameters,
            *_counted([self._attribute(attr) for attr in entry["attrs"]]),
            *_counted(described["symbols"]),
            *_counted(requirements),
            *_counted(merges),
            self._node(described.get("steps") or -1),
        )

    def _parameter(self, spec: Json, tensor: Json, dtype: DType) -> Parameter:
        batch = int(tensor["batched"])
        layout = Format(tensor["format"]).stored_axes(batch + len(tensor["axes"]), dtype)
        stored = [StoredAxis(a.axis - batch, Part[a.part.upper()], a.block) for a in layout[batch:]]
        return Parameter(
            spec["name"],
            spec["shape"],
            _dtype(dtype),
            tensor["batched"],
            *_counted([self._axis(axis) for axis in tensor["axes"]]),
            *_counted(stored),
            spec.get("broadcast", False),
            "default" in spec or "optional" in spec,
            _bits(spec.get("default", 0), dtype),
            self._position("attrs", tensor.get("axis")),
            self._position("inputs", tensor.get("in_place")),
        )

    def _position(self, group: str, name: str | None) -> int:
        return [item["name"] for item in self._entry[group]].index(name) if name else -1

    def _axis(self, axis: Json) -> Axis:
        symbol = self._described["symbols"].index(axis["binds"]) if "binds" in axis else -1
        scale, offset = axis.get("scale", 1), axis.get("offset", 0)
        return Axis(axis["text"], self._node(axis["size"]), symbol, scale, offset)

    def _attribute(self, attr: Json) -> Attribute:
        dtype, is_list = attr_dtype(attr), attr["type"].startswith("list_")
        length = self._node(self._described["lengths"].get(attr["name"], 1))
        names = attr["name"], bits_name(self._entry, attr)
        words = self._described.get("words", {}).get(attr["name"], [])
        default, is_text = attr.get("default", []), attr["type"] == "string"
        items = default if isinstance(default, list) else [default]
        if is_text:
            items = [words.index(item) if item in words else -1 for item in items]
        defaults = len(items) if "default" in attr else -1, [_bits(x, dtype) for x in items]
        head = *names, _dtype(dtype), is_list, length, *defaults
        return Attribute(*head, is_text, "choices" in attr, len(words), words)

    def _node(self, expression: Expression) -> Node:
        if isinstance(expression, int):
            return Node(Op["CONST"], _dtype(DType.INT64), expression, 0, [])
        if isinstance(expression, str):
            symbol = self._described["symbols"].index(expression)
            return Node(Op["SYMBOL"], _dtype(DType.INT64), symbol, 0, [])
        op, dtype, value = expression[0], DType(expression[1]), 0
        operands = expression[2:]
        if op == "const":
            value = _bits(operands.pop(), DType.FLOAT64 if dtype.is_float else DType.INT64)
        elif op in ("attr", "read"):
            value = self._position("attrs" if op == "attr" else "inputs", operands.pop(0))
        elif op == "fold":
            value = Op[operands.pop(0).upper()]
        elif op == "index":
            value = operands.pop()
        return Node(
            Op[op.upper()], _dtype(dtype), value, *_counted(list(map(self._node, operands)))
        )


def _counted(items: list[Any]) -> tuple[int, list[Any]]:
    return len(items), items


def _dtype(dtype: DType) -> Dtype:
    return Dtype(Kind[dtype.rstrip("0123456789").upper()], dtype.itemsize)


def _bits(value: Any, dtype: DType) -> int:
    """The word whose first bytes are the value as an element of `dtype`."""
    with np.errstate(over="ignore"):
        element = np.array(plain_value(value), dtype.numpy).tobytes()
    return int(struct.unpack("q", element.ljust(8, b"\0"))[0])


class Packed:
    """A record in memory, at `address` for as long as this object lives."""

    def __init__(self, record: Signature) -> None:
        self._buffers: list[ctypes.Array[Any]] = []
        self.address = self._words([record])[0]

    def _words(self, value: Any) -> list[int]:
        if isinstance(value, tuple):
            return [word for field in value for word in self._words(field)]
        if isinstance(value, list):
            words = [word for item in value for word in self._words(item)]
            self._buffers.append((ctypes.c_int64 * len(words))(*words))
        elif isinstance(value, str):
            self._buffers.append(ctypes.create_string_buffer(value.encode(errors="replace")))
        else:
            return [int(value)]
        return [ctypes.addressof(self._buffers[-1])]
