"""msopgen's JSON prototypes, read into the data of operator specs."""

from __future__ import annotations

import json
import keyword
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.spec import AttrType, Report, SpecError
from npugen.spec.diagnostics import error, shown
from npugen.spec.model import UNWRITTEN
from npugen.spec.operators import default_origin
from npugen.spec.source import Document, Place, Source, read_source
from npugen.spec.table import OTHER_DTYPE_NAMES
from npugen.spec.yaml_reader import read_yaml

_GROUPS = {"input_desc": "inputs", "output_desc": "outputs", "attr": "attrs"}
_SPELLINGS: dict[str, Mapping[str, Any]] = {
    "dtype": {
        **{dtype.value: dtype for dtype in DType},
        **OTHER_DTYPE_NAMES,
        "bfp16": DType.BFLOAT16,
    },
    "format": {format.lower(): format for format in Format},
}
# The keys of a tensor, with the spec's twin of each. A list multiplies the table.
_ROWS = {
    "type": "dtype",
    "data_type_list": "dtype_list",
    "format": "format",
    "format_list": "format_list",
}
_ATTR_TYPES = {type.replace("_", ""): type for type in AttrType if type is not AttrType.AXIS}
_ATTR_TYPES["str"] = AttrType.STRING


@dataclass
class Draft:
    """An operator spec's data, with shapes and formula still to write, and what it `lacks`."""

    data: dict[str, Any]
    place: Place
    lacks: list[tuple[str, Place]] = field(default_factory=list)


def read_prototypes(path: Path, report: Report) -> list[Draft]:
    """A draft for each prototype that is well formed. The faults of the others go to `report`."""
    document = _read_json(read_source(path))
    items = document.data if isinstance(document.data, list) else [document.data]
    if not items:
        raise _malformed("the list of prototypes is empty", document.place)
    drafts: list[Draft] = []
    names: set[str] = set()
    for index, item in enumerate(items):
        with report.catching():
            drafts.append(_Reader(report).draft(_Object(item, document.place[index]), names))
            names.add(drafts[-1].data["op"])
    return drafts


def _read_json(source: Source) -> Document:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("an object has the same key twice")
        return found

    try:
        data = json.loads(source.text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as fault:
        start = getattr(fault, "pos", 0)
        message = f"this is not valid JSON: {getattr(fault, 'msg', fault)}"
        help = "give a prototype file of msopgen; JSON has no comments and no trailing commas"
        raise error("json-syntax", message, source.span(start, start + 1), help) from None
    # Nearly all JSON is YAML too, and that reader knows positions.
    try:
        return Document(data, next((each.place for each in read_yaml(source)), Place(source)))
    except SpecError as fault:
        if fault.diagnostics[0].code == "limit":
            raise
        return Document(data, Place(source))


def _malformed(message: str, place: Place) -> SpecError:
    help = "a prototype has `op`, `input_desc` and `output_desc`; their entries, `name` and `type`"
    return error("bad-prototype", message, place.span, help)


class _Object:
    """A JSON object whose keys may be in any letter case."""

    def __init__(self, data: Any, place: Place) -> None:
        if not isinstance(data, dict):
            raise _malformed("expected an object here", place)
        self.place = place
        self.values = {key.lower(): value for key, value in data.items()}
        self.places = {key.lower(): place[key] for key in data}

    def at(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def items(self, key: str) -> list[tuple[Any, Place]]:
        value = self.values.get(key)
        values = value if isinstance(value, list) else [] if value in (None, "") else [value]
        return [(item, self.at(key)[index]) for index, item in enumerate(values)]

    def text(self, key: str, default: str | None = None) -> str:
        values = [value for value, _ in self.items(key)] or [default]
        if len(values) != 1 or not isinstance(values[0], str):
            raise _malformed(f"expected `{key}` here, as one string", self.at(key))
        return values[0].encode(errors="replace").decode()


class _Reader:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.lacks: list[tuple[str, Place]] = []
        self.names = {"out"}

    def draft(self, prototype: _Object, taken: Container[str]) -> Draft:
        type = prototype.text("op")
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", type)
        data: dict[str, Any] = {"op": _legal_name(words.lower(), taken)}
        if default_origin(data["op"])["ascend"] != type:
            data["origin"] = {"ascend": type}
        self._note_extra_keys(prototype, {"op", "language", *_GROUPS})
        for key, group in _GROUPS.items():
            entries = [_Object(*item) for item in prototype.items(key)]
            if found := dict(self._entries(entries, group)):
                data[group] = found
            elif group == "outputs" and not entries:
                raise _malformed(f"{shown(type)} has no `{key}`", prototype.place)
        return Draft(data | {"compute": UNWRITTEN}, prototype.at("op"), self.lacks)

    def _entries(self, entries: list[_Object], group: str) -> Iterator[tuple[str, Any]]:
        for entry in entries:
            given, need = entry.text("name"), entry.text("param_type", "").strip().lower()
            if need not in ("", "required", "optional", "dynamic"):
                message = f"`param_type` is required, optional or dynamic, not {shown(need)}"
                raise _malformed(message, entry.at("param_type"))
            what = f"the {'attribute' if group == 'attrs' else group[:-1]} {shown(given)}"
            own = {"type", "default_value"} if group == "attrs" else _ROWS
            self._note_extra_keys(entry, {"name", "param_type", *own})
            if data := (self._attribute if group == "attrs" else self._tensor)(entry, what, need):
                name = _legal_name(given, self.names)
                self.names.add(name)
                yield name, data | ({"origin": {"ascend": given}} if name != given else {})

    def _tensor(self, entry: _Object, what: str, need: str) -> dict[str, Any] | None:
        data: dict[str, Any] = {"shape": UNWRITTEN}
        for key, ours in _ROWS.items():
            values, kind = [], ours.removesuffix("_list")
            for word, place in _words(entry, key):
                plain = re.sub(r"^(ge::)?(dt_|format_)", "", word.lower())
                if plain not in _SPELLINGS[kind]:
                    self.lacks.append((f"{what}, which has the {kind} {shown(word)}", place))
                    return None
                values.append(str(_SPELLINGS[kind][plain]))
            if values:
                data[ours] = values if len(values) > 1 or ours != kind else values[0]
        if data.keys().isdisjoint(("dtype", "dtype_list")):
            raise _malformed(f"{what} has no `type`", entry.place)
        return data | ({need: True} if need in ("optional", "dynamic") else {})

    def _attribute(self, entry: _Object, what: str, need: str) -> dict[str, Any] | None:
        spelled = entry.text("type")
        if (type := _ATTR_TYPES.get(re.sub(r"[_()\s]", "", spelled.lower()))) is None:
            self.lacks.append((f"{what}, which has the type {shown(spelled)}", entry.at("type")))
            return None
        written = entry.values.get("default_value")
        data: dict[str, Any] = {"type": str(type)}
        is_empty_text = written == "" and type is AttrType.STRING and need == "optional"
        if written not in (None, "") or is_empty_text:
            data["default"] = _default(written, type, entry.at("default_value"))
        if need == ("required" if "default" in data else "optional"):
            data["required"] = need == "required"
        return data

    def _note_extra_keys(self, entry: _Object, known: set[str]) -> None:
        for key in entry.values:
            if key not in known:
                message = f"the key {shown(key)} has no place in a spec"
                help = "it is left out, so add it again after an export"
                self.report.warning("not-exchanged", message, entry.at(key).key_span, help)


def _words(entry: _Object, key: str) -> Iterator[tuple[str, Place]]:
    for item, place in entry.items(key):
        if not isinstance(item, str):
            raise _malformed(f"each entry of `{key}` is a string", place)
        yield from ((word.strip(), place) for word in item.split(","))


def _default(written: Any, type: AttrType, place: Place) -> Any:
    """From JSON's own values, or from strings as C++ writes them: `"1e-12f"`, `"{0, 1}"`."""
    if type is AttrType.STRING:
        return str(written).removeprefix('"').removesuffix('"')
    items = written if isinstance(written, list) else [written]
    if isinstance(written, str):
        items = re.findall(r"[^][{}(),\s]+", written)
    with suppress(ValueError, KeyError, OverflowError):
        values = [_number(str(item).strip().lower(), type.dtype) for item in items]
        if type.is_list or len(values) == 1:
            return values if type.is_list else values[0]
    message = f"{shown(written)} is not a value of type {type}"
    raise error("bad-default", message, place.span, "correct the default or the type")


def _number(text: str, dtype: DType) -> bool | int | float:
    if dtype is DType.BOOL:
        return {"true": True, "1": True, "false": False, "0": False}[text]
    if dtype.is_float:
        return float(re.sub(r"(?<=[\d.])f$", "", text))
    return int(re.sub(r"\.0*$", "", text))


def _legal_name(name: str, taken: Container[str]) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    legal = re.sub(r"\W+", "_", plain).lstrip("_")[:64]
    legal = legal if legal[:1].isalpha() else f"n{legal}"
    legal += "_" * keyword.iskeyword(legal)
    candidates = (legal if k == 1 else f"{legal}_{k}" for k in range(1, 2**31))
    return next(candidate for candidate in candidates if candidate not in taken)
