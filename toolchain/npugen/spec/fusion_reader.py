"""Fusion documents, once they fit their schema, as models."""

from __future__ import annotations

import re
from typing import Any

from npugen.spec.diagnostics import Report, error, shown, suggest
from npugen.spec.fusion import (
    Count,
    Fusion,
    HasAttr,
    Multiple,
    Ports,
    Result,
    ScopePattern,
    Source,
)
from npugen.spec.fusion_pattern import parse_pattern
from npugen.spec.source import Document, Place, Text

_TENSORFLOW_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")
_SOURCE_FORMS = ({"node", "attr"}, {"node", "constant_input"}, {"op", "fed_by", "constant_input"})


def parse_fusion(document: Document) -> Fusion:
    data, place = document.data, document.place
    _check_keys(data, place)
    fusion = Fusion(
        name=data["fusion"],
        framework=data["framework"],
        result=_result(data["result"], place["result"]),
        scopes={
            label: tuple(map(_scope_pattern, _listed(patterns)))
            for label, patterns in data.get("scopes", {}).items()
        },
        match=tuple(_listed(data.get("match", []))),
        graph=parse_pattern(Text(data["graph"], place["graph"])) if "graph" in data else (),
        only=tuple(data["only"]) if "only" in data else None,
        enabled=data.get("enabled", True),
        priority=int(data.get("priority", 0)),
        doc=data.get("doc", "").strip(),
        document=document,
    )
    report = Report()
    _check_labels(fusion, report)
    _check_result_names(fusion, report)
    report.raise_errors()
    return fusion


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _check_keys(data: dict[str, Any], place: Place) -> None:
    keys = [(data, place, "scopes"), (data, place, "match")]
    keys += [(data["result"], place["result"], key) for key in ("inputs", "outputs")]
    for owner, at, key in keys:
        if "graph" in data and key in owner:
            help = "a `graph` pattern finds the nodes and names their ports; remove one of the two"
            raise error(
                "bad-fusion", f"`{key}` cannot stand beside `graph`", at[key].key_span, help
            )
        if "graph" not in data and key not in owner:
            help = "give `scopes`, `match` and the result's `inputs` and `outputs`, or else `graph`"
            raise error("missing-key", f"the fusion has no `{key}`", at.key_span, help)


def _counts(counts: dict[str, Any]) -> dict[str, Count]:
    return {
        key: Multiple(int(count["step"])) if isinstance(count, dict) else int(count)
        for key, count in counts.items()
    }


def _scope_pattern(data: dict[str, Any]) -> ScopePattern:
    attrs = (HasAttr(a["op"], a["attr"], _frozen(a["value"])) for a in data.get("attrs", ()))
    return ScopePattern(
        _counts(data.get("ops", {})),
        data.get("name"),
        tuple(attrs),
        _counts(data.get("contains", {})),
    )


def _ports(data: dict[str, list[Any]]) -> Ports:
    return {
        node: tuple(None if port == "skip" else int(port) for port in ports)
        for node, ports in data.items()
    }


def _result(data: dict[str, Any], place: Place) -> Result:
    return Result(
        data["type"],
        _ports(data.get("inputs", {})),
        _ports(data.get("outputs", {})),
        {name: _attr(value, place["attrs"][name]) for name, value in data.get("attrs", {}).items()},
        data["name"].rstrip("/") if "name" in data else None,
        data.get("description", "").strip(),
    )


def _attr(value: Any, place: Place) -> Any:
    if not isinstance(value, dict):
        return _frozen(value)
    if set(value) not in _SOURCE_FORMS:
        help = "write {node, attr}, {node, constant_input} or {op, fed_by, constant_input}"
        raise error("bad-fusion", "these keys do not say where the value is", place.span, help)
    position = int(value["constant_input"]) if "constant_input" in value else None
    return Source(
        value.get("node") or value["fed_by"], value.get("attr"), position, value.get("op")
    )


def _check_labels(fusion: Fusion, report: Report) -> None:
    place = fusion.document.place
    earlier: list[str] = []
    for label, patterns in fusion.scopes.items():
        for k, pattern in enumerate(patterns):
            for counted in pattern.contains:
                if counted not in earlier:
                    span = place["scopes"][label][k]["contains"][counted].key_span
                    help = suggest(counted, earlier, "a pattern counts labels that stand above it")
                    report.error(
                        "unknown-label", f"no earlier label is {shown(counted)}", span, help
                    )
        earlier.append(label)
    for k, label in enumerate(fusion.match):
        if label not in earlier:
            message = f"`scopes` has no label {shown(label)}"
            report.error("unknown-label", message, place["match"][k].span, suggest(label, earlier))


def _check_result_names(fusion: Fusion, report: Report) -> None:
    result, place = fusion.result, fusion.document.place["result"]
    named = [(name, place["inputs"][name].key_span) for name in result.inputs]
    named += [(name, place["outputs"][name].key_span) for name in result.outputs]
    for key, value in result.attrs.items():
        if isinstance(value, Source):
            named.append((value.node, place["attrs"][key].span))
    for name, span in named:
        label, _, rest = name.partition("/")
        if fusion.graph:
            help = "name the attribute in the pattern, as an operand or a keyword's value"
            report.error("bad-fusion", "a `graph` pattern has no named nodes", span, help)
        elif len(fusion.match) > 1 and (label not in fusion.match or not rest):
            help = (
                f"among siblings a node is LABEL/NAME, such as `{fusion.match[0]}/{rest or name}`"
            )
            report.error("unknown-label", f"{shown(name)} starts with no matched label", span, help)
    is_tensorflow = fusion.framework == "tensorflow"
    if is_tensorflow and result.name is not None and not _TENSORFLOW_NAME.fullmatch(result.name):
        message = f"TensorFlow refuses the node name {shown(result.name)}"
        report.error("bad-name", message, place["name"].span, "use letters, digits and _ . / -")
