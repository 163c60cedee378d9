"""Operator and reducer documents, once they fit their schemas, as models."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterator, Mapping
from typing import Any

from npugen.spec import limits
from npugen.spec.attributes import as_number, parse_attribute
from npugen.spec.diagnostics import Report, error, shown, suggest
from npugen.spec.model import (
    UNWRITTEN,
    Example,
    Grad,
    Operator,
    ReducerSpec,
    Sample,
    TensorSpec,
    holds,
)
from npugen.spec.source import Document, Place, Text
from npugen.spec.table import Table, check_formats

_GROUPS = ("inputs", "outputs", "attrs", "locals")
# The keys and types by which people ask for a list of tensors.
_TENSOR_LISTS = ("list", "tensor_list", "dynamic", "variadic")


def parse_operator(document: Document) -> Operator:
    data, place = document.data, document.place
    report = Report()
    _check_names(document, report)
    report.raise_errors()
    parsed: dict[str, dict[str, Any]] = {group: {} for group in _GROUPS}
    for group, name, entry, at in _entries(document):
        with report.catching():
            if group == "attrs":
                parsed[group][name] = parse_attribute(name, entry, at)
            elif "updates" in entry:
                parsed[group][name] = _updating(name, entry, at, data.get("inputs", {}), place)
            else:
                parsed[group][name] = _tensor(name, entry, at)
    with report.catching():
        columns = Table(document).columns()
    report.raise_errors()
    operator = Operator(
        name=data["op"],
        doc=data.get("doc", "").strip(),
        inputs=parsed["inputs"],
        outputs=parsed["outputs"],
        attrs=parsed["attrs"],
        locals=parsed["locals"],
        compute=Text(data["compute"], place["compute"]),
        schedule=Text(data["schedule"], place["schedule"]) if "schedule" in data else None,
        requires=_texts(data.get("requires", []), place["requires"]),
        origin=default_origin(data["op"]) | data.get("origin", {}),
        examples=tuple(
            Example(entry["inputs"], entry.get("attrs", {}), entry["outputs"], place["examples"][k])
            for k, entry in enumerate(data.get("examples", ()))
        ),
        columns=columns,
        document=document,
        grad=_grad(data.get("grad", False), place["grad"]),
    )
    check_formats(operator, report)
    _check_axes(operator, report)
    _check_updates(operator, report)
    _check_input_dtypes(operator, report)
    _check_example_names(operator, report)
    report.raise_errors()
    return operator


def refuse_tensor_lists(document: Document) -> None:
    """Before the schema calls their keys unknown."""
    for group in ("inputs", "outputs"):
        entries = document.data.get(group)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            for key, value in entry.items() if isinstance(entry, dict) else ():
                word = value if key in ("type", "param_type") else key
                if word in _TENSOR_LISTS and key != "dynamic":
                    span = document.place[group][name][key].key_span
                    help = "declare each tensor, or stack them. For export, write `dynamic: true`"
                    raise error("not-supported", "no kernel takes tensor lists", span, help)


def parse_reducer(document: Document) -> ReducerSpec:
    data, place = document.data, document.place
    _check_name(data["reducer"], place["reducer"])
    for index, name in enumerate(data["state"]):
        _check_name(name, place["state"][index])
    attrs = {name: parse_attribute(name, entry, at) for _, name, entry, at in _entries(document)}
    for name, attr in attrs.items():
        _check_name(name, attr.place.key or attr.place)
        if name in data["state"]:
            message = f"`{name}` is already a component of the state"
            raise error("duplicate-name", message, attr.place.key_span, "rename one of them")
    laws = data.get("laws", ())
    return ReducerSpec(
        name=data["reducer"],
        doc=data.get("doc", "").strip(),
        state=tuple(data["state"]),
        identity=Text(data["identity"], place["identity"]),
        combine=Text(data["combine"], place["combine"]),
        associative="associative" in laws,
        commutative="commutative" in laws,
        document=document,
        attrs=attrs,
    )


def default_origin(name: str) -> dict[str, str]:
    camel = "".join(word[:1].upper() + word[1:] for word in name.split("_"))
    return {"onnx": camel, "tensorflow": f"Npugen{camel}", "ascend": camel}


def _entries(document: Document) -> Iterator[tuple[str, str, Any, Place]]:
    for group in _GROUPS:
        for name, entry in document.data.get(group, {}).items():
            yield group, name, entry, document.place[group][name]


def _check_names(document: Document, report: Report) -> None:
    with report.catching():
        _check_name(document.data["op"], document.place["op"])
    groups: dict[str, str] = {}
    for group, name, _, place in _entries(document):
        with report.catching():
            _check_name(name, place.key or place)
        if name == "out":
            help = "rename it: `out=` is how a call passes its output arrays"
            report.error("reserved-name", "`out` is reserved", place.key_span, help)
        if groups.setdefault(name, group) != group:
            message = f"`{name}` is already one of the `{groups[name]}`"
            report.error("duplicate-name", message, place.key_span, "rename one of them")


def _check_name(name: str, place: Place) -> None:
    if keyword.iskeyword(name):
        message = f"`{name}` is a keyword in Python, whose syntax formulas and calls use"
        raise error("reserved-name", message, place.span, f"rename it, such as to `{name}_`")


def _texts(value: Any, place: Place) -> tuple[Text, ...]:
    items = value if isinstance(value, list) else [value]
    texts = tuple(Text(str(item), place[index]) for index, item in enumerate(items))
    for text in texts[:-1]:
        if text.value.count("(") > text.value.count(")"):
            raise error(
                "split-by-comma",
                f"YAML ends this entry at the comma, leaving {shown(text.value)}",
                text.place.span,
                'quote an expression that holds a comma: `["max(M, 1)", N]`',
            )
    return texts


def _grad(value: Any, place: Place) -> Grad | None:
    if isinstance(value, dict):
        inputs = _texts(value.get("inputs", []), place["inputs"])
        return Grad(inputs, Text(value["op"], place["op"]))
    return Grad(_texts(value, place)) if isinstance(value, list) else Grad() if value else None


def _tensor(name: str, data: Mapping[str, Any], place: Place) -> TensorSpec:
    flags = {key: data.get(key, False) for key in ("optional", "dynamic", "scalar", "scalar_list")}
    if "default" in data and not flags["optional"]:
        message = f"`{name}` has a `default` but is not optional"
        raise error("conflicting-keys", message, place["default"].key_span, "add `optional: true`")
    shape, batched = _shape(name, data, place)
    for flag, rank in (("scalar", 0), ("scalar_list", 1)):
        if flags[flag] and shape is not None and (batched or len(shape) != rank):
            message = f"a `{flag}` input has rank {rank}"
            help = f"leave `shape` out, or remove `{flag}`"
            raise error("conflicting-keys", message, place[flag].key_span, help)
    for flag in ("scalar", "scalar_list", "value_depend"):
        if data.get("broadcast") and data.get(flag):
            message = f"a `{flag}` input is read as it is given, so it cannot broadcast"
            help = f"remove `broadcast` or `{flag}`"
            raise error("conflicting-keys", message, place["broadcast"].key_span, help)
    sample = data.get("sample", {})
    bounds = _texts(sample.get("range", []), place["sample"]["range"])
    if bounds and len(bounds) != 2:
        help = "write `range: [low, high]`"
        raise error("bad-value", "a range has two ends", place["sample"]["range"].span, help)
    return TensorSpec(
        name,
        shape,
        batched,
        default=as_number(data.get("default", 0)),
        value_depend=data.get("value_depend", False),
        broadcast=data.get("broadcast", False),
        sample=Sample((bounds[0], bounds[1]) if bounds else None, sample.get("sorted", False)),
        doc=data.get("doc", "").strip(),
        origin=data.get("origin", {}),
        place=place,
        **flags,
    )


def _updating(
    name: str, data: Mapping[str, Any], place: Place, inputs: Mapping[str, Any], root: Place
) -> TensorSpec:
    """An output that takes all but its name from the input that it starts as."""
    source = data["updates"]
    if source not in inputs:
        help = suggest(source, inputs, "name one of the inputs")
        raise error("unknown-name", f"{shown(source)} is no input", place["updates"].span, help)
    for key in ("optional", "broadcast", "scalar", "scalar_list", "value_depend"):
        if inputs[source].get(key):
            message = f"`{source}` has `{key}`, so no output can start as it"
            help = "give the output a shape, and copy the input on the formula's first line"
            raise error("conflicting-keys", message, place["updates"].span, help)
    for key in (key for key in data if key not in ("updates", "doc", "origin")):
        message = f"`{name}` starts as `{source}`, so it takes no `{key}` of its own"
        raise error("conflicting-keys", message, place[key].key_span, "remove it")
    shape, batched = _shape(source, inputs[source], root["inputs"][source])
    doc, origin = data.get("doc", "").strip(), data.get("origin", {})
    return TensorSpec(name, shape, batched, updates=source, doc=doc, origin=origin, place=place)


def _shape(
    name: str, data: Mapping[str, Any], place: Place
) -> tuple[tuple[Text, ...] | None, bool]:
    if "shape" not in data:
        if data.get("scalar") or data.get("scalar_list"):
            return (() if data.get("scalar") else (Text(f"len({name})", place),)), False
        help = "add one, such as `shape: [M, N]`; `[]` is a scalar and `[...]` is any shape"
        raise error("missing-key", f"`{name}` has no `shape`", place.key_span, help)
    if data["shape"] == UNWRITTEN:
        return None, False
    sizes = _texts(data["shape"], place["shape"])
    if len(sizes) > limits.RANK:
        message = f"a shape lists at most {limits.RANK} axes"
        raise error("limit", message, place["shape"].span, "let `...` stand for the leading ones")
    for size in sizes[1:]:
        if size.value == "...":
            message = "`...` can only stand first in a shape"
            raise error("bad-shape", message, size.place.span, "name the axes before it")
    batched = bool(sizes) and sizes[0].value == "..."
    return sizes[batched:], batched


def _check_updates(operator: Operator, report: Report) -> None:
    owners: dict[str, TensorSpec] = {}
    for output in operator.outputs.values():
        if output.updates and (first := owners.setdefault(output.updates, output)) is not output:
            message = f"`{first.name}` already updates `{output.updates}`"
            help = "give this one a shape, and copy the input on the formula's first line"
            report.error("conflicting-keys", message, output.place["updates"].span, help)


def _check_axes(operator: Operator, report: Report) -> None:
    for attr in (attr for attr in operator.attrs.values() if attr.of):
        moved = [x for x in operator.tensors.values() if operator.axis_of(x) is attr]
        for size in attr.of:
            if not any(x.shape and x.shape[-1].value == size for x in moved):
                message = f"no tensor with several axes ends in {shown(size)}, for `{attr.name}`"
                help = "write the shape with that size last, as in `[..., N]`"
                report.error("bad-value", message, attr.place["of"].span, help)
        if moved and not any(x.name in operator.inputs and not x.optional for x in moved):
            message = (
                f"`{attr.name}` counts the axes of an input, and no required one ends in that size"
            )
            report.error("bad-value", message, attr.place["of"].span, "add an input's size to `of`")
        for tensor in moved:
            formats = (column.formats[tensor.name] for column in operator.columns)
            if tensor.broadcast or tensor.value_depend or not all(x.as_listed for x in formats):
                message = f"`{attr.name}` cannot move an axis of `{tensor.name}`"
                help = "such a tensor has the format ND, and neither `broadcast` nor `value_depend`"
                report.error("conflicting-keys", message, tensor.place.key_span, help)


def _check_input_dtypes(operator: Operator, report: Report) -> None:
    for name, tensor in operator.inputs.items():
        for dtype in dict.fromkeys(column.dtypes[name] for column in operator.columns):
            if tensor.optional and not holds(dtype, tensor.default):
                message = f"the default of `{name}`, {tensor.default}, is not a {dtype}"
                help = "choose a default that every column can hold"
                report.error("bad-default", message, tensor.place["default"].span, help)


def _check_example_names(operator: Operator, report: Report) -> None:
    optional = {**operator.input_defaults, **operator.attr_defaults, **operator.outputs}
    for example in operator.examples:
        for group in ("inputs", "attrs", "outputs"):
            given, declared = getattr(example, group), getattr(operator, group)
            for name in given:
                if name not in declared:
                    help = suggest(name, declared, "remove it")
                    message = f"{shown(name)} is not one of the operator's `{group}`"
                    report.error("bad-example", message, example.place[group][name].key_span, help)
            for name in declared:
                if name not in given and name not in optional:
                    message = f"the example gives no value for `{name}`"
                    help = f"add it under `{group}`"
                    report.error("bad-example", message, example.place[group].span, help)


def plain_data(value: Any) -> Any:
    """An operator's or a reducer's data as strict JSON, which `parse_*` reads back the same."""
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return None if value is None else str(value)
