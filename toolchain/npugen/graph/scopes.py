"""The tree of scopes that node names form."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

from npugen.graph.errors import ModelError
from npugen.graph.model import Graph, Node

_SUFFIX = re.compile(r"_\d+$")
_NUMBER = re.compile(r"[_.]?\d+$")


@dataclass(eq=False, slots=True)
class Scope:
    """`nodes` are those directly in the scope. The root's path is empty."""

    path: str
    parent: Scope | None
    nodes: list[Node] = field(default_factory=list)
    children: list[Scope] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        """The name without the `_N` that frameworks add to a repeat."""
        return _SUFFIX.sub("", self.name)

    def walk(self) -> list[Scope]:
        """This scope and its descendants, each after its parent."""
        found = [self]
        for scope in found:
            found += scope.children
        return found

    def ancestry(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def all_nodes(self) -> list[Node]:
        return [node for scope in self.walk() for node in scope.nodes]

    def relative_name(self, node: Node) -> str:
        return f"{node.scope}/{node.last_name}"[len(self.path) :].removeprefix("/")


def _grow(scopes: dict[str, Scope], path: str) -> Scope:
    missing = []
    while path not in scopes:
        missing.append(path)
        path = path.rpartition("/")[0]
    scope = scopes[path]
    for path in reversed(missing):
        child = scopes[path] = Scope(path, scope)
        scope.children.append(child)
        scope = child
    return scope


class ScopeTree:
    def __init__(self, graph: Graph) -> None:
        self._nodes = list(graph.nodes)
        self._counts: dict[tuple[str, ...], Counter[Scope]] = {}
        self.by_type: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._nodes:
            self.by_type[node.type].append(node)

    @cached_property
    def by_path(self) -> dict[str, Scope]:
        scopes = {"": Scope("", None)}
        for node in self._nodes:
            (scopes.get(node.scope) or _grow(scopes, node.scope)).nodes.append(node)
        return scopes

    @property
    def root(self) -> Scope:
        return self.by_path[""]

    def counts(self, types: tuple[str, ...]) -> Counter[Scope]:
        """How many nodes of these types each scope holds, descendants included."""
        if types not in self._counts:
            self._counts[types] = self.tally([n for kind in types for n in self.by_type[kind]])
        return self._counts[types]

    def tally(self, nodes: list[Node]) -> Counter[Scope]:
        total = Counter[Scope]()
        for path, count in Counter(node.scope for node in nodes).items():
            scope: Scope | None = self.by_path[path]
            while scope is not None:
                total[scope] = total.get(scope, 0) + count
                scope = scope.parent
        return total

    def inner_node(self, scope: Scope, name: str) -> Node | None:
        path, _, last_name = f"{scope.path}/{name}".rpartition("/")
        nodes = self.by_path[path].nodes if path in self.by_path else ()
        return next((node for node in nodes if node.last_name == last_name), None)

    def find(self, path: str) -> Scope:
        bare = path.strip("/")
        for spelling in (path, bare, f"/{bare}"):
            if spelling in self.by_path:
                return self.by_path[spelling]
        near = [each for each in self.by_path if each.endswith(f"/{bare}")][:3]
        near = near or get_close_matches(path, self.by_path, n=3)
        hint = f"did you mean {' or '.join(near)}?" if near else "`npugen scopes` lists them"
        raise ModelError(f"the model has no scope '{path}'; {hint}")

    @cached_property
    def op_counts(self) -> dict[Scope, Counter[str]]:
        counts: dict[Scope, Counter[str]] = {}
        for scope in reversed(self.root.walk()):
            counts[scope] = Counter(node.type for node in scope.nodes)
            for child in scope.children:
                counts[scope].update(counts[child])
        return counts

    def folded_children(self, scope: Scope) -> list[list[Scope]]:
        """The children, in groups that have the same counts and, but for a number, name."""
        groups: defaultdict[object, list[Scope]] = defaultdict(list)
        for child in scope.children:
            groups[_NUMBER.sub("", child.name), frozenset(self.op_counts[child].items())].append(
                child
            )
        return list(groups.values())
