"""The libraries for ONNX Runtime and TensorFlow: tables of a build's columns, in C."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npugen.codegen.c_data import c_initialiser, c_string
from npugen.codegen.rendering import render
from npugen.hosts.columns import TensorFlowPort, tensorflow_ports
from npugen.runtime.manifest import Json
from npugen.runtime.signature import (
    Describer,
    Signature,
    binary_of,
    bits_name,
    default_of,
)

# Where a host's name for a dtype is not NumPy's.
_ONNX_NAMES = {"float32": "float", "float64": "double"}
_TENSORFLOW_NAMES = {**_ONNX_NAMES, "float16": "half"}


class Binary(NamedTuple):
    target: str
    paths: list[str]
    size: int
    crc32: int


class Column(NamedTuple):
    type: str
    digest: str
    signature: Signature
    binary_count: int
    binaries: list[Binary]


# From the files of a binary by target, those that a library may choose from, best first.
Choices = Callable[[Json], list[Binary]]


def render_onnxruntime(entries: Sequence[Json], choices: Choices) -> str:
    columns = [
        {
            "record": _record(entry, column, "onnx", choices),
            "types": [
                f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{_ONNX_NAMES.get(dtype, dtype).upper()}"
                for dtype in column["dtypes"]
            ],
        }
        for entry in entries
        for column in entry["columns"]
    ]
    return render("onnxruntime.c.j2", columns=columns)


def render_tensorflow(entries: Sequence[Json], choices: Choices) -> str:
    return render("tensorflow.c.j2", ops=[_tensorflow_op(entry, choices) for entry in entries])


def _record(entry: Json, column: Json, framework: str, choices: Choices) -> str:
    binaries = choices(binary_of(entry, column)["files"])
    signature = Describer(entry, column).signature()
    node_type = entry["origin"][framework]
    return c_initialiser(Column(node_type, entry["digest"], signature, len(binaries), binaries))


def _tensorflow_op(entry: Json, choices: Choices) -> Json:
    ports, inputs = tensorflow_ports(entry), len(entry["inputs"])
    dtypes = [[_TENSORFLOW_NAMES.get(d, d) for d in c["dtypes"]] for c in entry["columns"]]
    by_port = list(zip(ports, zip(*dtypes, strict=True), strict=True))
    # With a default, a type attribute may also be one that no given input settles.
    type_attrs = {
        port.type_attr: f"{{{', '.join(dict.fromkeys(types))}}} = DT_{types[0].upper()}"
        for port, types in by_port
        if port.type_attr
    }
    arguments = [_tensorflow_argument(port, types[0]) for port, types in by_port]
    bits_names = [bits_name(entry, attr) for attr in entry["attrs"]]
    texts = {
        "inputs": arguments[:inputs],
        "outputs": arguments[inputs:],
        "attrs": [
            *map(_tensorflow_attr, entry["attrs"]),
            *(f"{name}: {rest}" for name, rest in type_attrs.items()),
            *(f"{port.count_attr}: int >= 0 = 0" for port in ports if port.count_attr),
            *(f"{name}: list(int) = []" for name in bits_names if name),
        ],
        "type_attrs": [port.type_attr for port in ports],
        "count_attrs": [port.count_attr for port in ports[:inputs]],
    }
    columns = [
        {
            "record": _record(entry, column, "tensorflow", choices),
            "types": [f"TF_{dtype.upper()}" for dtype in types],
        }
        for column, types in zip(entry["columns"], dtypes, strict=True)
    ]
    lists = {field: [*map(c_string, items), "NULL"] for field, items in texts.items()}
    return {"texts": lists, "columns": columns}


def _tensorflow_argument(port: TensorFlowPort, dtype: str) -> str:
    count = f"{port.count_attr} * " if port.count_attr else ""
    return f"{port.name}: {count}{port.type_attr or dtype}"


def _tensorflow_attr(attr: Json) -> str:
    kinds = {"list_int": "list(int)", "list_float": "list(float)", "axis": "int"}
    declaration = f"{attr['name']}: {kinds.get(attr['type'], attr['type'])}"
    if isinstance(default := default_of(attr, math.nan), str):
        return f"{declaration} = {c_string(default)}"
    # TensorFlow writes defaults into Python code, and cannot spell infinity or NaN there.
    if not np.all(np.abs(np.array(default, float)) <= np.finfo(np.float32).max):
        return declaration
    return f"{declaration} = {json.dumps(default)}"
