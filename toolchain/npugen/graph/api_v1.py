"""All that generated pass modules import. Built folders are kept, so these calls never change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf, nan
from typing import Any

from npugen.spec import fusion as model

__all__ = [
    "attr_of",
    "constant_of",
    "constants_fed_by",
    "either",
    "fusion",
    "has_attr",
    "inf",
    "multiple_of",
    "nan",
    "node",
    "ref",
    "result",
    "scope",
    "skip",
    "step",
]

skip = None


def fusion(
    name: str,
    *,
    framework: str,
    result: model.Result,
    scopes: Mapping[str, Sequence[model.ScopePattern]] | None = None,
    match: Sequence[str] = (),
    graph: Sequence[model.Step] = (),
    only: Sequence[str] | None = None,
    enabled: bool = True,
    priority: int = 0,
    doc: str = "",
) -> model.Fusion:
    return model.Fusion(
        name,
        framework,
        result,
        scopes=_frozen_values(scopes),
        match=tuple(match),
        graph=tuple(graph),
        only=_frozen(only),
        enabled=enabled,
        priority=priority,
        doc=doc,
    )


def scope(
    *,
    ops: Mapping[str, model.Count] | None = None,
    name: str | None = None,
    attrs: Sequence[model.HasAttr] = (),
    contains: Mapping[str, model.Count] | None = None,
) -> model.ScopePattern:
    return model.ScopePattern(ops or {}, name, tuple(attrs), contains or {})


def multiple_of(step: int) -> model.Multiple:
    return model.Multiple(step)


def has_attr(op: str, attr: str, value: Any) -> model.HasAttr:
    return model.HasAttr(op, attr, _frozen(value))


def result(
    type: str,
    *,
    inputs: Mapping[str, Sequence[int | None]] | None = None,
    outputs: Mapping[str, Sequence[int | None]] | None = None,
    attrs: Mapping[str, Any] | None = None,
    name: str | None = None,
    description: str = "",
) -> model.Result:
    ports = _frozen_values(inputs), _frozen_values(outputs)
    return model.Result(type, *ports, _frozen_values(attrs), name, description)


def attr_of(node: str, attr: str) -> model.Source:
    return model.Source(node, attr=attr)


def constant_of(node: str, position: int) -> model.Source:
    return model.Source(node, constant_input=position)


def constants_fed_by(node: str, op: str, position: int) -> model.Source:
    return model.Source(node, constant_input=position, op=op)


def step(names: Sequence[str], term: Any) -> model.Step:
    return model.Step(tuple(names), _term(term))


def node(type: str, /, *operands: Any, **keywords: Any) -> model.Call:
    terms = {name: _term(value) for name, value in keywords.items()}
    return model.Call(type, tuple(map(_term, operands)), terms)


def either(*options: Any) -> model.Either:
    return model.Either(tuple(map(_term, options)))


def ref(name: str) -> model.Ref:
    return model.Ref(name)


def _term(value: Any) -> model.Term:
    return value if isinstance(value, model.Term) else model.Literal(_frozen(value))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _frozen_values(values: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: _frozen(value) for key, value in (values or {}).items()}
