"""Finds the scopes that a fusion describes, and reads the fused node's ports off them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from npugen.graph.errors import Miss
from npugen.graph.inference import Inference
from npugen.graph.match import Candidate, Findings, Match, NearMiss
from npugen.graph.model import Node
from npugen.graph.scopes import Scope, ScopeTree
from npugen.graph.values import is_equal, plain
from npugen.spec.fusion import Count, Fusion, HasAttr, Ports, ScopePattern, Source
from npugen.spec.model import Operator

# A scope in one of the matched roles.
Member = tuple[str, Scope]


def _fits(found: int, wanted: Count) -> bool:
    return found == wanted if isinstance(wanted, int) else found > 0 and found % wanted.step == 0


def _types(key: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.strip() for part in key.split("|")))


class ScopeMatcher:
    def __init__(
        self, inference: Inference, tree: ScopeTree, fusion: Fusion, operator: Operator
    ) -> None:
        self._inference, self._tree, self._fusion, self._operator = (
            inference,
            tree,
            fusion,
            operator,
        )
        self._labelled: dict[str, dict[Scope, None]] = {}
        self._contained: dict[str, Counter[Scope]] = {}
        self._with_attr: dict[HasAttr, Counter[Scope]] = {}
        self._inner: dict[Member, dict[str, Node]] = {}

    def find(self, explain: bool) -> Findings:
        findings = Findings()
        for label, patterns in self._fusion.scopes.items():
            self._labelled[label] = {
                scope: None for pattern in patterns for scope in self._having(pattern)
            }
        families: defaultdict[Scope | None, list[Member]] = defaultdict(list)
        for label in self._fusion.match:
            for scope in self._labelled[label]:
                if missing := self._find_inner_nodes(label, scope):
                    reason = f"it has no node '{missing}'"
                    nodes = scope.all_nodes() if explain else ()
                    findings.near_misses.append(NearMiss(scope.path, reason, nodes))
                else:
                    families[scope.parent].append((label, scope))
            if explain:
                findings.near_misses += self._near_misses(label)
        for members in families.values():
            groups = self._pair(members) if len(self._fusion.match) > 1 else [[m] for m in members]
            for group in groups:
                self._add(group, findings)
        return findings

    def _having(self, pattern: ScopePattern) -> Iterator[Scope]:
        scopes: Iterable[Scope] = self._tree.by_path.values()
        for key, wanted in sorted(pattern.ops.items(), key=self._rarity):
            counts = self._tree.counts(_types(key))
            is_first = not isinstance(scopes, list) and wanted != 0
            scopes = [
                s for s in (counts if is_first else scopes) if _fits(counts.get(s, 0), wanted)
            ]
            if not scopes:
                break
        return (s for s in scopes if s.parent and not any(self._other_failures(s, pattern)))

    def _rarity(self, feature: tuple[str, Count]) -> tuple[bool, int]:
        key, wanted = feature
        return wanted == 0, sum(len(self._tree.by_type[kind]) for kind in _types(key))

    def _count_failures(self, scope: Scope, pattern: ScopePattern) -> Iterator[str]:
        for key, wanted in pattern.ops.items():
            if not _fits(found := self._tree.counts(_types(key))[scope], wanted):
                yield f"ops: it has {found} {key}, not {wanted}"

    def _other_failures(self, scope: Scope, pattern: ScopePattern) -> Iterator[str]:
        if pattern.name is not None and not fnmatchcase(scope.stem, pattern.name):
            yield f"name: '{scope.stem}' does not fit '{pattern.name}'"
        for feature in pattern.attrs:
            if not self._holders(feature)[scope]:
                yield f"attrs: no {feature.op} in it has {feature.attr} = {feature.value}"
        for label, wanted in pattern.contains.items():
            if not _fits(found := self._containers(label)[scope], wanted):
                yield f"contains: it has {found} of '{label}', not {wanted}"

    def _holders(self, feature: HasAttr) -> Counter[Scope]:
        def has_it(node: Node) -> bool:
            entry = self._inference.table.get(node.type)
            actual = node.attrs.get(feature.attr, entry and entry.attrs.get(feature.attr))
            return is_equal(actual, feature.value)

        if feature not in self._with_attr:
            nodes = [node for kind in _types(feature.op) for node in self._tree.by_type[kind]]
            self._with_attr[feature] = self._tree.tally(list(filter(has_it, nodes)))
        return self._with_attr[feature]

    def _containers(self, label: str) -> Counter[Scope]:
        if label not in self._contained:
            parents = (scope.parent for scope in self._labelled[label] if scope.parent)
            self._contained[label] = Counter(up for parent in parents for up in parent.ancestry())
        return self._contained[label]

    def _near_misses(self, label: str) -> Iterator[NearMiss]:
        """Scopes that fail few features. Of two that nest, the inner one is the nearer."""
        reasons: dict[Scope, list[str]] = {}
        for scope in self._tree.by_path.values():
            for pattern in self._fusion.scopes[label] if scope.parent else ():
                present = [key for key, wanted in pattern.ops.items() if wanted != 0]
                held = sum(scope in self._tree.counts(_types(key)) for key in present)
                is_named = pattern.name is not None and fnmatchcase(scope.stem, pattern.name)
                if 2 * held < len(present) and not is_named:
                    continue
                failed = [
                    *self._count_failures(scope, pattern),
                    *self._other_failures(scope, pattern),
                ]
                features = len(present) + len(pattern.attrs) + len(pattern.contains)
                features += pattern.name is not None
                is_near = len(failed) <= max(1, features // 2) and (len(failed) < features or held)
                if is_near or is_named:
                    reasons[scope] = min(failed, reasons.get(scope, failed), key=len)
        outer = {up for scope in reasons if scope.parent for up in scope.parent.ancestry()}
        for scope, failed in reasons.items():
            if failed and scope not in outer:
                yield NearMiss(scope.path, "; ".join(failed), scope.all_nodes())

    def _find_inner_nodes(self, label: str, scope: Scope) -> str | None:
        """Notes the nodes that the result names in this scope, and returns any that is missing."""
        prefix = f"{label}/" if len(self._fusion.match) > 1 else ""
        inner = self._inner[label, scope] = {}
        for name in self._fusion.result.inner_names:
            if name.startswith(prefix):
                node = self._tree.inner_node(scope, name.removeprefix(prefix))
                if node is None:
                    return name.removeprefix(prefix)
                inner[name] = node
        return None

    def _mapped(self, member: Member, ports: Ports, side: Callable[[Node], list[str]]) -> set[str]:
        return {
            tensor
            for name, node in self._inner[member].items()
            for tensor, port in zip(side(node), ports.get(name, ()), strict=False)
            if port is not None
        }

    def _pair(self, members: list[Member]) -> list[list[Member]]:
        """Groups siblings by the tensors that join them.

        One match often feeds the next, so a mapped output joins only groups that are still short
        of a label, and so, last of all, does an input that they share.
        """
        result = self._fusion.result
        owners: defaultdict[Node | None, list[Member]] = defaultdict(list)
        readers: defaultdict[str, list[Member]] = defaultdict(list)
        for member in members:
            for node in member[1].all_nodes():
                owners[node].append(member)
        outputs = {t for m in members for t in self._mapped(m, result.outputs, lambda n: n.outputs)}
        inner_links: list[tuple[Member, Member]] = []
        outer_links: list[tuple[Member, Member]] = []
        for member in members:
            inputs = self._mapped(member, result.inputs, lambda node: node.inputs)
            for tensor in inputs:
                readers[tensor].append(member)
            read = dict.fromkeys(t for node in member[1].all_nodes() for t in node.inputs)
            for tensor in read:
                if tensor in inputs or self._inference.graph.is_literal(tensor):
                    continue
                for owner in owners.get(self._inference.graph.producers.get(tensor), ()):
                    links = outer_links if tensor in outputs else inner_links
                    links += [(owner, member)] * (owner[0] != member[0])
        outer_links += [(a, b) for group in readers.values() for a in group[:1] for b in group[1:]]
        groups = {member: [member] for member in members}
        for k, (a, b) in enumerate(inner_links + outer_links):
            ours, theirs = groups[a], groups[b]
            if ours is not theirs and (
                k < len(inner_links) or not dict(ours).keys() & dict(theirs)
            ):
                ours += theirs
                groups.update(dict.fromkeys(theirs, ours))
        return list({id(group): group for group in groups.values()}.values())

    def _add(self, group: list[Member], findings: Findings) -> None:
        labels = self._fusion.match
        group = sorted(group, key=lambda member: labels.index(member[0]))
        place = group[0][1].path
        nodes = dict.fromkeys(node for _, scope in group for node in scope.all_nodes())
        found = Counter(label for label, _ in group)
        if len(found) < len(labels):
            missing = next(label for label in labels if label not in found)
            reason = f"no sibling '{missing}' is joined to it"
            findings.near_misses.append(NearMiss(place, reason, nodes))
        else:
            readings = partial(self._read, group, nodes)
            findings.candidates.append(Candidate(place, place, nodes, readings))

    def _read(self, group: list[Member], nodes: dict[Node, None]) -> list[Match]:
        if len(group) > len(self._fusion.match):
            found = Counter(label for label, _ in group)
            counts = " and ".join(f"{count} '{label}'" for label, count in found.items())
            raise Miss(
                f"a match needs exactly one scope of each label, and dataflow joins {counts}"
            )
        result, operator = self._fusion.result, self._operator
        inner = {name: node for member in group for name, node in self._inner[member].items()}
        inputs = _tensors("input", result.inputs, inner, len(operator.inputs))
        outputs = _tensors("output", result.outputs, inner, len(operator.outputs))
        attrs = {
            name: self._fetch(value, inner[value.node], nodes)
            if isinstance(value, Source)
            else value
            for name, value in result.attrs.items()
        }
        return [Match(nodes, inputs, outputs, attrs)]

    def _fetch(self, source: Source, node: Node, nodes: dict[Node, None]) -> Any:
        if source.constant_input is None:
            if source.attr is None or source.attr not in node.attrs:
                raise Miss(f"{node} has no attribute '{source.attr}'")
            return plain(node.attrs[source.attr])
        if source.op is None:
            return self._constant(node, source.constant_input)
        values = []
        for port, tensor in enumerate(node.outputs):
            users = self._inference.graph.consumers.get(tensor, ())
            fed = [user for user in users if user in nodes and user.type in _types(source.op)]
            found = {self._constant(user, source.constant_input) for user in fed}
            if len(found) != 1 or len(value := found.pop()) != 1:
                raise Miss(f"output {port} of {node} feeds no single {source.op} with one constant")
            values += value
        return tuple(values)

    def _constant(self, node: Node, position: int) -> Any:
        tensor = node.inputs[position] if position < len(node.inputs) else ""
        value = self._inference.constant(tensor) if tensor else None
        if value is None:
            raise Miss(f"input {position} of {node} is not a constant")
        return plain(value)


def _tensors(kind: str, ports: Ports, inner: dict[str, Node], count: int) -> list[str]:
    tensors = [""] * count
    for name, listed in ports.items():
        node = inner[name]
        own = node.inputs if kind == "input" else node.outputs
        for position, port in enumerate(listed):
            if port is None:
                continue
            if position >= len(own) or not own[position]:
                raise Miss(f"{node} has no {kind} {position}")
            if tensors[port] not in ("", own[position]):
                raise Miss(
                    f"{kind} {port} is mapped to both '{tensors[port]}' and '{own[position]}'"
                )
            tensors[port] = own[position]
    return tensors
