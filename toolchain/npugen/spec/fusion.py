"""A fusion: what to look for in a graph, and the node that takes its place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from npugen.spec.diagnostics import Span
from npugen.spec.source import Document


@dataclass(frozen=True)
class Multiple:
    """A count that is any positive multiple of `step`."""

    step: int

    def __str__(self) -> str:
        return f"a positive multiple of {self.step}"


Count: TypeAlias = int | Multiple


@dataclass(frozen=True)
class HasAttr:
    op: str
    attr: str
    value: Any


@dataclass(frozen=True)
class ScopePattern:
    ops: Mapping[str, Count] = field(default_factory=dict)
    name: str | None = None
    attrs: tuple[HasAttr, ...] = ()
    contains: Mapping[str, Count] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """Where in the scope a fused attribute's value is: on `node`, or on each `op` that it feeds."""

    node: str
    attr: str | None = None
    constant_input: int | None = None
    op: str | None = None


@dataclass(frozen=True)
class Ref:
    """A name in a `graph` pattern: an earlier step's, an input's, an attribute's, or `_`."""

    name: str
    span: Span | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Call:
    type: str
    operands: tuple[Term, ...]
    keywords: Mapping[str, Term] = field(default_factory=dict)


@dataclass(frozen=True)
class Either:
    options: tuple[Term, ...]


@dataclass(frozen=True)
class Literal:
    """A number, a string, a tuple of them, or None for an input that is absent."""

    value: Any


Term: TypeAlias = Ref | Call | Either | Literal
ANY = "_"


@dataclass(frozen=True)
class Step:
    """One line of a `graph` pattern. Several names are the outputs of one node."""

    names: tuple[str, ...]
    term: Term
    span: Span | None = field(default=None, compare=False, repr=False)


Ports: TypeAlias = Mapping[str, tuple[int | None, ...]]


@dataclass(frozen=True)
class Result:
    """A skipped port is None. An attribute is a `Source` or a literal."""

    type: str
    inputs: Ports = field(default_factory=dict)
    outputs: Ports = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    description: str = ""

    @property
    def inner_names(self) -> list[str]:
        sources = [value.node for value in self.attrs.values() if isinstance(value, Source)]
        return list(dict.fromkeys([*self.inputs, *self.outputs, *sources]))


@dataclass(frozen=True)
class Fusion:
    """Either `scopes` and `match` are given, or `graph` is."""

    name: str
    framework: str
    result: Result
    scopes: Mapping[str, tuple[ScopePattern, ...]] = field(default_factory=dict)
    match: tuple[str, ...] = ()
    graph: tuple[Step, ...] = ()
    only: tuple[str, ...] | None = None
    enabled: bool = True
    priority: int = 0
    doc: str = ""
    document: Document = field(default=Document({}), compare=False, repr=False)


def walk(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, Either):
        for option in term.options:
            yield from walk(option)
    elif isinstance(term, Call):
        for part in (*term.operands, *term.keywords.values()):
            yield from walk(part)


def result_names(steps: tuple[Step, ...], outputs: list[str]) -> list[str]:
    """The steps that give an operator's outputs. A lone output may have any name."""
    assigned = {name for step in steps for name in step.names}
    if len(outputs) == 1 and outputs[0] not in assigned:
        return [name for name in steps[-1].names if name != ANY][:1]
    return outputs
