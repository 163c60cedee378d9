"""What a host sees of an operator. Nothing here imports a framework."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.runtime.columns import Given, select_column
from npugen.runtime.dtypes import DType
from npugen.runtime.errors import LoadError, NpugenError
from npugen.runtime.folder import BuildFolder
from npugen.runtime.formats import Format
from npugen.runtime.manifest import Json
from npugen.runtime.signature import bits_name, plain_value
from npugen.runtime.targets import TARGETS

# The package that this runtime is part of: npugen, or a wheel that it wrote.
HOME = __name__.partition(".")[0]
# A fused node with this attribute refuses a call in which `...` would enlarge one of its outputs.
SOURCES_ATTR = "_npugen_sources"


class NameClashError(NpugenError, ValueError):
    """A host already has another operator under a name."""


def hosted(entry: Json) -> Json:
    """The entry with only the columns stored as listed, the first for each set of input dtypes."""
    columns: dict[tuple[str, ...], Json] = {}
    for column in entry["columns"]:
        if all(Format(format).as_listed for format in column["formats"]):
            plain = {**column, "formats": [Format.ND] * len(column["formats"])}
            columns.setdefault(tuple(column["dtypes"][: len(entry["inputs"])]), plain)
    return {**entry, "columns": list(columns.values())}


def hosted_entries(operators: Json) -> list[Json]:
    return [entry for entry in map(hosted, operators.values()) if entry["columns"]]


def column_dtypes(entry: Json, inputs: Sequence[DType | type | None]) -> list[DType]:
    """The dtypes of the inputs and outputs of the hosted column that takes these inputs."""
    given = [None if dtype is None else Given(dtype, Format.ND) for dtype in inputs]
    given += [None] * (len(entry["inputs"]) + len(entry["outputs"]) - len(given))
    return list(map(DType, entry["columns"][select_column(entry, given)]["dtypes"]))


def bits_attrs(entry: Json, attrs: Mapping[str, Any]) -> dict[str, list[int]]:
    """What a node needs beside these attributes, so that 32-bit floats change none of them."""
    found = {}
    for attr in entry["attrs"]:
        if (name := bits_name(entry, attr)) and attrs.get(attr["name"]) is not None:
            values = np.array(attrs[attr["name"]], np.float64, ndmin=1)
            defaults = np.array(plain_value(attr.get("default", [])), np.float64, ndmin=1)
            if not np.array_equal(_as_read(values, defaults), values, equal_nan=True):
                found[name] = values.view(np.int64).tolist()
    return found


def exact_floats(attr: Json, held: Any, bits: Sequence[int]) -> Any:
    """The value of a float attribute, from what a node holds and from its `bits_attrs`."""
    defaults = np.array(plain_value(attr.get("default", [])), np.float64, ndmin=1)
    values = np.array(bits, np.int64).view(np.float64).tolist()
    values = values or _as_read(np.array(held, np.float64, ndmin=1), defaults)
    return values if attr["type"].startswith("list_") else values[0]


def _as_read(values: NDArray[np.float64], defaults: NDArray[np.float64]) -> list[float]:
    """What `npg_widen_attr` makes of floats that a graph holds."""
    with np.errstate(over="ignore"):
        read = [float(np.float32(value)) for value in values]
        for k, default in enumerate(defaults[: len(read)]):
            read[k] = default if float(np.float32(default)) == read[k] != 0 else read[k]
    return read


def host_library(folder: BuildFolder, host: str) -> Json:
    """The record of the build's library for a host on this machine."""
    built = folder.manifest["hosts"].get(host, {}).get(TARGETS[folder.target].machine)
    if not built:
        raise LoadError(
            f"{folder.path} has no library for {host}; build it with `--for {host}`,"
            f" or give `compile` the argument hosts=['{host}']"
        )
    return dict(built["file"])


@dataclass(frozen=True)
class TensorFlowPort:
    """An input or output of a TensorFlow op. An optional input is a list of at most one tensor."""

    name: str
    type_attr: str  # Empty where all columns have one dtype.
    count_attr: str  # Empty unless it is optional.


def tensorflow_ports(entry: Json) -> list[TensorFlowPort]:
    """For a hosted entry. Tensors whose dtypes agree in every column share a type attribute."""
    taken = {"name", *(attr["name"] for attr in entry["attrs"])}

    def fresh(base: str) -> str:
        names: Iterator[str] = (f"{base}{k or ''}" for k in itertools.count())
        taken.add(name := next(name for name in names if name not in taken))
        return name

    type_attrs: dict[tuple[str, ...], str] = {}
    ports = []
    for position, spec in enumerate(entry["inputs"] + entry["outputs"]):
        dtypes = tuple(column["dtypes"][position] for column in entry["columns"])
        if dtypes not in type_attrs:
            type_attrs[dtypes] = fresh("T") if len(set(dtypes)) > 1 else ""
        name = fresh(spec["name"].lower())
        count_attr = fresh(f"N_{name}") if "default" in spec else ""
        ports.append(TensorFlowPort(name, type_attrs[dtypes], count_attr))
    return ports


def tensorflow_type_attrs(
    entry: Json, inputs: Sequence[DType | type | None]
) -> dict[str, DType | int]:
    """The attributes that a node has beside the operator's own. None is an input left out."""
    entry = hosted(entry)
    ports = tensorflow_ports(entry)
    attrs: dict[str, DType | int] = {}
    for port, dtype, given in itertools.zip_longest(ports, column_dtypes(entry, inputs), inputs):
        attrs |= {port.type_attr: dtype, port.count_attr: int(given is not None)}
    attrs.pop("", None)
    return attrs
