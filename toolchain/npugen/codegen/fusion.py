"""A fusion as a pass module, written in the calls of `npugen.graph.api_v1`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from npugen.codegen.rendering import render
from npugen.spec import fusion as model

_WIDTH = 100


@dataclass
class _Call:
    function: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class _Name:
    name: str


def render_fusion(fusion: model.Fusion, source_name: str) -> str:
    keywords = {
        "doc": fusion.doc,
        "framework": fusion.framework,
        "enabled": fusion.enabled,
        "priority": fusion.priority,
        "scopes": fusion.scopes,
        "match": fusion.match,
        "graph": fusion.graph,
        "only": fusion.only,
        "result": fusion.result,
    }
    return render(
        "pass.py.j2",
        source=ascii(source_name),
        fusion=_text(_Call("fusion", (fusion.name,), _given(keywords)), len("FUSION = "), 0),
    )


def _given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what is empty, but for `only`, which then means nowhere."""
    return {
        key: value
        for key, value in keywords.items()
        if value is not None and (value not in ("", (), {}) or key == "only")
    }


def _ports(ports: model.Ports) -> dict[str, Any]:
    skip = _Name("skip")
    return {node: [skip if p is None else p for p in listed] for node, listed in ports.items()}


def _as_call(value: Any) -> Any:
    match value:
        case model.ScopePattern():
            return _Call("scope", (), _given(vars(value)))
        case model.Multiple(step):
            return _Call("multiple_of", (step,))
        case model.HasAttr(op, attr, wanted):
            return _Call("has_attr", (op, attr, wanted))
        case model.Result(kind, inputs, outputs, attrs, name, description):
            rest = {"attrs": attrs, "name": name, "description": description}
            ports = {"inputs": _ports(inputs), "outputs": _ports(outputs)}
            return _Call("result", (kind,), _given(ports | rest))
        case model.Source(node, attr, None):
            return _Call("attr_of", (node, attr))
        case model.Source(node, _, position, None):
            return _Call("constant_of", (node, position))
        case model.Source(node, _, position, op):
            return _Call("constants_fed_by", (node, op, position))
        case model.Step(names, term):
            return _Call("step", (names, term))
        case model.Call(kind, operands, keywords):
            return _Call("node", (kind, *operands), keywords)
        case model.Either(options):
            return _Call("either", options)
        case model.Ref(name):
            return _Call("ref", (name,))
        case model.Literal(literal):
            return literal
    return value


def _text(value: Any, column: int | None, indent: int) -> str:
    """One line if that fits after `column`, or if there is no column. Else one line an item."""
    value = _as_call(value)
    if isinstance(value, _Call):
        opening, closing = f"api.{value.function}(", ")"
        items = [("", item) for item in value.arguments]
        items += [(f"{key}=", item) for key, item in value.keywords.items()]
    elif isinstance(value, Mapping):
        opening, closing, items = "{", "}", [(f"{key!r}: ", item) for key, item in value.items()]
    elif isinstance(value, tuple | list):
        opening, closing, items = "[", "]", [("", item) for item in value]
    elif isinstance(value, _Name):
        return f"api.{value.name}"
    elif isinstance(value, float):
        return repr(value).replace("inf", "api.inf").replace("nan", "api.nan")
    else:
        return repr(value)
    line = opening + ", ".join(key + _text(item, None, 0) for key, item in items) + closing
    if column is None or column + len(line) < _WIDTH:
        return line
    inner = indent + 4
    lines = (f"{' ' * inner}{key}{_text(item, inner + len(key), inner)},\n" for key, item in items)
    return f"{opening}\n{''.join(lines)}{' ' * indent}{closing}"
