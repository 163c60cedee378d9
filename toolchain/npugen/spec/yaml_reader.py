"""YAML text as plain data with positions.

PyYAML only parses here. Its own loader follows YAML 1.1, lets a duplicate key win, and expands
aliases without bound.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from npugen.spec import limits
from npugen.spec.diagnostics import Span, SpecError, error, shown
from npugen.spec.source import Document, Place, Source

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE_SCHEMA: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"~|null|Null|NULL|"), lambda text: None),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"[-+]?[0-9]{1,100}"), int),
    (re.compile(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}"), lambda text: int(text, 0)),
    (re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    (
        re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"),
        lambda text: float(text.replace(".", "")),
    ),
]
_CORE_TAG = "tag:yaml.org,2002:"
_HARMLESS_TAGS = {None, "!"} | {
    _CORE_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")
}


@dataclass(frozen=True)
class _Value:
    """`count`, `characters` and `height` measure it with its aliases expanded."""

    data: Any
    place: Place
    count: int = 1
    characters: int = 0
    height: int = 0


def read_yaml(source: Source) -> list[Document]:
    """The documents of a file, without the empty ones."""
    try:
        return list(_Reader(source).documents())
    except yaml.MarkedYAMLError as fault:
        raise _syntax_error(source, fault) from None
    except yaml.reader.ReaderError as fault:
        start = max(0, source.text.find(chr(max(0, fault.character))))
        message = f"the character U+{fault.character:04X} is not allowed in YAML"
        span = source.span(start, start + 1)
        raise error("encoding", message, span, "remove it, and save the file as UTF-8") from None


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.events: Iterator[Any] = yaml.parse(source.text, Loader=_LOADER)
        self.anchors: dict[str, _Value] = {}

    def documents(self) -> Iterator[Document]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors.clear()
                root = self.value(next(self.events), depth=0)
                if root.data is not None:
                    yield Document(root.data, root.place)

    def value(self, event: Any, depth: int) -> _Value:
        place = Place(self.source, event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event.anchor or "", place, depth)
        if event.tag not in _HARMLESS_TAGS:
            message = f"the tag {shown(event.tag)} has no meaning in a spec"
            raise error("yaml-tag", message, place.span, "remove it, or quote the text")
        if isinstance(event, yaml.ScalarEvent):
            value = _Value(_scalar(event), place, characters=len(event.value))
        else:
            _check_nesting(depth + 1, place)
            value = self.collection(event, place, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def alias(self, name: str, place: Place, depth: int) -> _Value:
        if name not in self.anchors:
            raise error(
                "yaml-syntax",
                f"no finished value has the anchor {shown(name)}",
                place.span,
                "define the anchor with `&` earlier in the same document",
            )
        _check_nesting(depth + self.anchors[name].height, place)
        return self.anchors[name]

    def collection(self, opening: Any, place: Place, depth: int) -> _Value:
        items: list[_Value] = []
        count, characters = 1, 0
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self.value(event, depth))
            count += items[-1].count
            characters += items[-1].characters
            if count > limits.VALUES or characters > limits.CHARACTERS:
                raise error(
                    "limit",
                    f"with its aliases expanded, the document has more than {limits.VALUES} "
                    f"values or {limits.CHARACTERS} characters",
                    place.span,
                    "use fewer aliases, or smaller examples",
                )
        data: Any
        parts: dict[Any, Place]
        if isinstance(opening, yaml.SequenceStartEvent):
            data = [item.data for item in items]
            parts = {index: item.place for index, item in enumerate(items)}
        else:
            data, parts = self.mapping(items)
        end = event.end_mark.index if event.end_mark else place.end
        height = 1 + max((item.height for item in items), default=0)
        return _Value(data, replace(place, end=end, parts=parts), count, characters, height)

    def mapping(self, items: list[_Value]) -> tuple[dict[str, Any], dict[Any, Place]]:
        data: dict[str, Any] = {}
        parts: dict[Any, Place] = {}
        written: dict[str, Place] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            name = self.key(key)
            if name in written:
                raise error(
                    "duplicate-key",
                    f"the key {shown(name)} is already given at {written[name].span}",
                    key.place.span,
                    "remove or rename one; between two specs, put a line of `---`",
                )
            written[name] = key.place
            if name != "<<":
                data[name], parts[name] = value.data, replace(value.place, key=key.place)
                continue
            for merged, place in _merged(value):
                for name in merged:
                    data.setdefault(name, merged[name])
                    parts.setdefault(name, place[name])
        return data, parts

    def key(self, key: _Value) -> str:
        if isinstance(key.data, list | dict):
            raise error("yaml-syntax", "a key must be a name", key.place.span, "quote the text")
        if isinstance(key.data, str):
            return key.data
        return self.source.text[key.place.start : key.place.end]


def _scalar(event: yaml.ScalarEvent) -> Any:
    if not event.style and event.tag not in ("!", _CORE_TAG + "str"):
        for pattern, convert in _CORE_SCHEMA:
            if pattern.fullmatch(event.value):
                return convert(event.value)
    return event.value


def _merged(value: _Value) -> list[tuple[dict[str, Any], Place]]:
    if isinstance(value.data, dict):
        return [(value.data, value.place)]
    if isinstance(value.data, list) and all(isinstance(item, dict) for item in value.data):
        return [(item, value.place[index]) for index, item in enumerate(value.data)]
    message = "`<<` merges a map or a list of maps"
    raise error("yaml-syntax", message, value.place.span, "write `<<: *anchor`")


def _check_nesting(depth: int, place: Place) -> None:
    if depth > limits.NESTING:
        raise _too_deep(place.span)


def _too_deep(span: Span | None) -> SpecError:
    message = f"values nest more than {limits.NESTING} deep"
    return error("limit", message, span, "look for brackets that are not closed")


def _syntax_error(source: Source, fault: yaml.MarkedYAMLError) -> SpecError:
    mark = fault.problem_mark or fault.context_mark
    start = mark.index if mark else 0
    span = source.span(start, start + 1)
    context = fault.context or ""
    if "nesting depth" in (fault.problem or ""):
        return _too_deep(span)
    if span.line_text[: span.column].count("\t"):
        help = "indent with spaces, not tabs"
    elif "flow" in context and source.text[start : start + 1] == "[":
        help = 'inside brackets, quote an expression that has its own: `[N, "size[0]"]`'
    elif "flow" in context and fault.context_mark:
        help = f"close the bracket that opens on line {fault.context_mark.line + 1}"
    else:
        help = "check the indentation; quote text that holds `: `, and start a formula with `|`"
    message = " ".join(filter(None, (fault.problem, fault.context)))
    return error("yaml-syntax", f"this is not valid YAML: {message}", span, help)
