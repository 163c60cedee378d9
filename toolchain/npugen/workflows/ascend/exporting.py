"""Operators as msopgen prototypes, and as Ascend C `OpDef` classes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from npugen.codegen.c_data import c_string
from npugen.codegen.rendering import render
from npugen.runtime.dtypes import DType
from npugen.spec import Attribute, Operator, Report, TensorSpec
from npugen.spec.diagnostics import shown
from npugen.spec.model import AttrType
from npugen.spec.operators import plain_data
from npugen.spec.table import Table

_MSOPGEN_NAMES = {DType.FLOAT32: "float", DType.FLOAT64: "double"}
_GE_NAMES = {**_MSOPGEN_NAMES, DType.BFLOAT16: "bf16"}
_ROW_KEYS = {"format": ("format", "format_list"), "type": ("dtype", "data_type_list")}
_FLAGS = {
    "scalar": "Scalar()",
    "scalar_list": "ScalarList()",
    "value_depend": "ValueDepend(REQUIRED)",
}


def msopgen_json(operators: Iterable[Operator], report: Report) -> str:
    prototypes = []
    for operator in operators:
        _warn_of_opdef_keys(operator, report)
        rows = _rows(operator)
        inputs, outputs = (
            [{"name": _name(x), "param_type": _need(x), **rows[x.name]} for x in side.values()]
            for side in (operator.inputs, operator.outputs)
        )
        prototype = {
            "op": operator.origin["ascend"],
            "language": "cpp",
            "input_desc": inputs,
            "output_desc": outputs,
            "attr": [_attr_description(attr) for attr in operator.attrs.values()],
        }
        prototypes.append({key: value for key, value in prototype.items() if value})
    return json.dumps(plain_data(prototypes), indent=4) + "\n"


def _name(spec: TensorSpec | Attribute) -> str:
    return spec.origin.get("ascend", spec.name)


def _need(spec: TensorSpec | Attribute) -> str:
    if isinstance(spec, TensorSpec):
        return "dynamic" if spec.dynamic else "optional" if spec.optional else "required"
    is_required = spec.default is None if spec.required is None else spec.required
    return "required" if is_required else "optional"


def _type(attr: Attribute) -> AttrType:
    return AttrType.INT if attr.type is AttrType.AXIS else attr.type


def _rows(operator: Operator) -> dict[str, dict[str, list[str]]]:
    """Each tensor's formats and types. Lists that multiply the table stay, unless copied."""
    table = Table(operator.document)
    plain: dict[str, dict[str, list[str]]] = {}
    written: dict[str, dict[str, Any]] = {}
    for name, spec in operator.tensors.items():
        dtypes = (column.dtypes[name] for column in operator.columns)
        plain[name] = {
            "format": [column.formats[name] for column in operator.columns],
            "type": [_MSOPGEN_NAMES.get(dtype, dtype) for dtype in dtypes],
        }
        written[name] = {}
        for key, (kind, list_key) in _ROW_KEYS.items():
            own = list_key if f"{kind}_list" in spec.place.parts else key
            written[name][own] = table.as_query(name, kind, plain[name][key])
    return plain if table.copies_a_list else written


def _attr_description(attr: Attribute) -> dict[str, Any]:
    description: dict[str, Any] = {
        "name": _name(attr),
        "param_type": _need(attr),
        "type": _type(attr),
    }
    if attr.default is not None:
        description["default_value"] = _pasted(attr.default)
    return description


def _pasted(value: Any) -> Any:
    """msopgen pastes a default into C++ as it stands."""
    if isinstance(value, tuple):
        return _braced(str(_pasted(item)) for item in value)
    return _literal(value) if isinstance(value, float) and not math.isfinite(value) else value


def _warn_of_opdef_keys(operator: Operator, report: Report) -> None:
    for spec in operator.tensors.values():
        flags = [flag for flag in _FLAGS if getattr(spec, flag)]
        for key in flags + [key for key in spec.place.parts if key.endswith("_for_bin_query")]:
            message = f"a prototype has no place for `{key}` of `{spec.name}`"
            report.warning("not-exchanged", message, spec.place[key].key_span, "`--to opdef` has")


def opdef_classes(operators: Iterable[Operator], report: Report) -> str:
    classes = []
    for operator in operators:
        type = operator.origin["ascend"]
        if not re.fullmatch(r"[A-Z][A-Za-z0-9_]*", type):
            message = f"{shown(type)} cannot name an `OpDef` class"
            help = "give a type in CamelCase with `origin: {ascend: NAME}`"
            report.error("bad-name", message, operator.place["origin"]["ascend"].span, help)
        tensors = [
            (f"{role}({c_string(_name(spec))})", _tensor_calls(operator, spec))
            for role, specs in (("Input", operator.inputs), ("Output", operator.outputs))
            for spec in specs.values()
        ]
        attrs = [_attr_calls(attr) for attr in operator.attrs.values()]
        classes.append({"type": type, "tensors": tensors, "attrs": attrs})
    return render("opdef.cpp.j2", operators=classes)


def _tensor_calls(operator: Operator, spec: TensorSpec) -> list[str]:
    own = [column.signature for column in operator.columns]
    asked = [column.query for column in operator.columns]
    dtypes, asked_dtypes = (
        _braced(f"ge::DT_{_GE_NAMES.get(d := s.dtypes[spec.name], d).upper()}" for s in signatures)
        for signatures in (own, asked)
    )
    formats, asked_formats = (
        _braced(f"ge::FORMAT_{s.formats[spec.name]}" for s in signatures)
        for signatures in (own, asked)
    )
    calls = [f"ParamType({_need(spec).upper()})", f"DataType({dtypes})"]
    if asked_dtypes != dtypes or "dtype_for_bin_query" in spec.place.parts:
        calls.append(f"DataTypeForBinQuery({asked_dtypes})")
    calls.append(f"Format({formats})")
    if asked_formats != formats or "format_for_bin_query" in spec.place.parts:
        calls.append(f"FormatForBinQuery({asked_formats})")
    return calls + [call for flag, call in _FLAGS.items() if getattr(spec, flag)]


def _attr_calls(attr: Attribute) -> list[str]:
    setter = _type(attr).title().replace("_", "")
    if isinstance(attr.default, tuple):
        default = _braced(map(_literal, attr.default))
    else:
        default = "" if attr.default is None else _literal(attr.default)
    need = _need(attr).upper()
    return [f"Attr({c_string(_name(attr))})", f"AttrType({need})", f"{setter}({default})"]


def _braced(items: Iterable[str]) -> str:
    return "{" + ", ".join(items) + "}"


def _literal(value: bool | int | float | str) -> str:
    if isinstance(value, str):
        return c_string(value)
    if not isinstance(value, float):
        return f"({value + 1} - 1)" if value == DType.INT64.lowest else str(value).lower()
    if math.isfinite(value):
        return f"{value!r}f"
    return str(value).upper().replace("INF", "INFINITY")
