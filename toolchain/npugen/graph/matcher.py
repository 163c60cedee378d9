"""A backtracking pattern matcher: each term of a `graph` pattern is compiled to a function.

All that depends on the pattern alone is settled when a matcher is made, as it may be tried at
thousands of places.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.inference import Inference
from npugen.graph.model import Node
from npugen.graph.prefilter import ANYWHERE, NOWHERE, Outline, Places
from npugen.graph.values import is_equal, items_of, plain, shown
from npugen.runtime.dtypes import DType
from npugen.spec.fusion import ANY, Call, Either, Literal, Ref, Step, Term
from npugen.spec.model import Attribute

_AXES = ("axes", "axis", "reduction_indices")
_UNKNOWN = object()

# Says whether its subject may fit, and leaves what that depends on in the attempt's `pending`.
# The subject is a tensor, or a node for a keyword.
_Matcher = Callable[["Attempt", Any], bool]
_Tasks = list[tuple[_Matcher, Any]]


@dataclass(slots=True)
class Attempt:
    """`names` holds tensors, and the values of attributes. Both stacks are taken from the end."""

    names: dict[str, Any]
    nodes: list[Node]
    pending: _Tasks
    untried: list[Attempt]

    def choose(self, ways: Sequence[_Tasks]) -> bool:
        """Go on in the first way, and leave the others to be tried in their order."""
        for way in ways[:0:-1]:
            other = Attempt(self.names.copy(), self.nodes.copy(), self.pending + way, self.untried)
            self.untried.append(other)
        if ways:
            self.pending += ways[0]
        return bool(ways)


class Failure(NamedTuple):
    """`depth` is about how many nodes had fitted."""

    depth: int = 0
    nodes: tuple[Node, ...] = ()
    reason: Callable[[], str] = str


class PatternMatcher:
    """Without an `outline` to rule terms out, it goes as far as it can, which its `comparer` notes.

    No matcher refers to the search, so both are freed while the cycle collector is paused.
    """

    def __init__(
        self,
        inference: Inference,
        steps: Mapping[str, Step],
        attrs: Mapping[str, Attribute],
        outline: Outline | None,
    ) -> None:
        self._inference, self._steps, self._attrs, self._outline = inference, steps, attrs, outline
        self._named: dict[str, _Matcher] = {ANY: lambda attempt, tensor: True}
        self.comparer = _Comparer(inference, attrs, explains=outline is None)
        # In their order, so that no line recurses into those before it.
        for name in steps:
            self._name(name)

    def fits(self, name: str, tensor: str, before: Attempt | None = None) -> Iterator[Attempt]:
        """Each way in which the line `name` stands for `tensor`, given what fitted `before`."""
        names, nodes = (before.names.copy(), before.nodes.copy()) if before else ({}, [])
        untried: list[Attempt] = []
        untried.append(Attempt(names, nodes, [(self._name(name), tensor)], untried))
        try:
            while untried:
                attempt = untried.pop()
                pending = attempt.pending
                while pending:
                    matcher, subject = pending.pop()
                    if not matcher(attempt, subject):
                        break
                else:
                    yield attempt
        finally:
            # The attempts in this list also hold it.
            untried.clear()

    def _places(self, term: Term) -> Places:
        return self._outline.places(term) if self._outline else ANYWHERE

    def _matcher(self, term: Term, port: int = 0) -> _Matcher:
        if isinstance(term, Call):
            return self._call(term, port)
        if isinstance(term, Either):
            return self._either(term, port)
        if isinstance(term, Ref) and term.name not in self._attrs:
            return self._name(term.name)
        comparer = self.comparer
        return lambda attempt, tensor: comparer.has_value(
            attempt, term, comparer.value_of(tensor), lambda: f"'{tensor}'"
        )

    def _either(self, either: Either, port: int) -> _Matcher:
        options = [
            (self._matcher(option, port), places)
            for option in either.options
            if (places := self._places(option)) is not NOWHERE
        ]
        producers = self._inference.graph.producers

        def match(attempt: Attempt, tensor: str) -> bool:
            node = producers.get(tensor)
            return attempt.choose(
                [[(matcher, tensor)] for matcher, at in options if at.admits(node)]
            )

        return options[0][0] if len(options) == 1 else match

    def _name(self, name: str) -> _Matcher:
        if name in self._named:
            return self._named[name]
        step = self._steps.get(name)
        definition = self._matcher(step.term, step.names.index(name)) if step else None
        siblings = step.names if step and len(step.names) > 1 else ()
        comparer, producers = self.comparer, self._inference.graph.producers

        def match(attempt: Attempt, tensor: str) -> bool:
            names = attempt.names
            if name in names or not tensor:
                return names.get(name) == tensor or comparer.fail(
                    attempt, lambda: f"'{tensor}' is not the `{name}` that the rest of it uses"
                )
            if siblings and tensor in producers:
                outputs = producers[tensor].outputs
                if len(outputs) < len(siblings):
                    return False
                names.update(zip(siblings, outputs, strict=False))
            else:
                names[name] = tensor
            return definition is None or definition(attempt, tensor)

        self._named[name] = match
        return match

    def _call(self, call: Call, port: int) -> _Matcher:
        comparer, producers = self.comparer, self._inference.graph.producers
        kind, enter = call.type, self._operands(call)
        keywords = self._keywords(call) if call.keywords else None

        def match(attempt: Attempt, tensor: str) -> bool:
            node = producers.get(tensor)
            if node is None or node.type != kind or node.outputs[port : port + 1] != [tensor]:
                return comparer.fail(
                    attempt, lambda: f"the pattern has {kind} for {node or repr(tensor)}"
                )
            attempt.nodes.append(node)
            if keywords is None:
                return enter(attempt, node)
            attempt.pending.append((enter, node))
            return keywords(attempt, node)

        return match

    def _operands(self, call: Call) -> _Matcher:
        comparer, entry, count = (
            self.comparer,
            self._inference.table.get(call.type),
            len(call.operands),
        )
        matchers = [self._matcher(operand) for operand in call.operands]
        is_variadic = entry is not None and entry.inputs[-1][0] == "*"
        # An input that gives axes or bounds compares as its keyword does.
        as_keywords = {
            (k, port): self._keyword(port, operand)
            for port in (entry.static if entry and count > 1 else ())
            for k, operand in enumerate(call.operands)
            if isinstance(operand, Literal)
        }

        def match(attempt: Attempt, node: Node) -> bool:
            if is_variadic and len(node.inputs) > count:
                return comparer.fail(
                    attempt, lambda: f"{node} has {len(node.inputs)} inputs, not {count}"
                )
            tasks: _Tasks = list(zip(matchers, node.inputs + [""] * count, strict=False))
            if as_keywords:
                static = [p for p in enumerate(comparer.port_names(node)) if p in as_keywords]
                for k, _ in reversed(static):
                    del tasks[k]
                tasks[:0] = [(as_keywords[position], node) for position in reversed(static)]
            attempt.pending += reversed(tasks)
            return True

        if count != 2 or as_keywords:
            return match
        return self._pair(call, matchers, bool(entry and entry.commutative), match)

    def _pair(
        self, call: Call, matchers: Sequence[_Matcher], is_commutative: bool, otherwise: _Matcher
    ) -> _Matcher:
        """Two operands, as most nodes have. Only these may match either way round."""
        (first, second), producers = matchers, self._inference.graph.producers
        left, right = map(self._places, call.operands)

        def match(attempt: Attempt, node: Node) -> bool:
            if len(node.inputs) != 2:
                return otherwise(attempt, node)
            a, b = node.inputs
            if not is_commutative or a == b:
                attempt.pending += (second, b), (first, a)
                return True
            ways: list[_Tasks] = []
            from_a, from_b = producers.get(a), producers.get(b)
            if left.admits(from_a) and right.admits(from_b):
                ways.append([(second, b), (first, a)])
            if left.admits(from_b) and right.admits(from_a):
                ways.append([(second, a), (first, b)])
            return attempt.choose(ways)

        return match

    def _keywords(self, call: Call) -> _Matcher:
        entry = self._inference.table.get(call.type)
        defaults = entry.attrs if entry else {}
        keywords = [
            (name, term.value if isinstance(term, Literal) else _UNKNOWN, self._keyword(name, term))
            for name, term in reversed(list(call.keywords.items()))
        ]

        def match(attempt: Attempt, node: Node) -> bool:
            for name, wanted, matcher in keywords:
                actual = node.attrs.get(name, defaults.get(name))
                # Most plainly hold, and need no matcher.
                if type(actual) not in (int, bool, tuple) or actual != wanted:
                    attempt.pending.append((matcher, node))
            return True

        return match

    def _keyword(self, name: str, term: Term) -> _Matcher:
        comparer = self.comparer
        if isinstance(term, Either):
            options = [self._keyword(name, option) for option in term.options]
            return lambda attempt, node: attempt.choose([[(matcher, node)] for matcher in options])
        if isinstance(term, Call) or (isinstance(term, Ref) and term.name not in self._attrs):
            matcher = self._matcher(term)
            return lambda attempt, node: matcher(attempt, comparer.argument(node, name)[1])
        return lambda attempt, node: comparer.has_keyword(attempt, node, name, term)


class _Comparer:
    """Compares what a graph has with what a term wants, and may note the `nearest` failure."""

    def __init__(
        self, inference: Inference, attrs: Mapping[str, Attribute], explains: bool
    ) -> None:
        self._inference, self._attrs, self._explains = inference, attrs, explains
        self.nearest = Failure()

    def fail(self, attempt: Attempt, reason: Callable[[], str], weight: int = 0) -> bool:
        depth = len(attempt.nodes) + weight
        if self._explains and depth > self.nearest.depth:
            self.nearest = Failure(depth, tuple(attempt.nodes), reason)
        return False

    def argument(self, node: Node, name: str) -> tuple[str, str, Any]:
        """What the node calls a keyword, and its input and its attribute of that name."""
        entry = self._inference.table.get(node.type)
        tensors = dict(zip(self.port_names(node), node.inputs, strict=False))
        defaults = entry.attrs if entry else {}
        if name in _AXES:
            known = (n for n in _AXES if n in tensors or n in node.attrs or n in defaults)
            name = next(known, name)
        return name, tensors.get(name, ""), node.attrs.get(name, defaults.get(name))

    def port_names(self, node: Node) -> list[str]:
        entry = self._inference.table.get(node.type)
        try:
            return entry.port_names(len(node.inputs)) if entry else []
        except Unsupported:
            return []

    def has_keyword(self, attempt: Attempt, node: Node, name: str, term: Ref | Literal) -> bool:
        name, tensor, attribute = self.argument(node, name)
        actual = self.value_of(tensor) if tensor else attribute
        if isinstance(term, Literal):
            if isinstance(actual, DType) and isinstance(term.value, int):
                term = Literal(self._inference.graph.dtype_codes.get(term.value))
            elif name in _AXES and self._are_same_axes(node, actual, term.value):
                return True
        return self.has_value(attempt, term, actual, lambda: f"{name} of {node}")

    def _are_same_axes(self, node: Node, actual: Any, wanted: Any) -> bool:
        ours, theirs = items_of(actual), items_of(wanted)
        if len(ours) != len(theirs) or not all(isinstance(n, int) for n in (*ours, *theirs)):
            return False
        if ours == theirs:
            return True
        if node.type == "Slice" and len(ours) > 1:
            return False
        ports = self.port_names(node)
        shapes = [self._inference.type(node.inputs[ports.index("x") if "x" in ports else 0]).shape]
        shapes.append(self._inference.type(node.outputs[0]).shape)
        rank = max((len(shape) for shape in shapes if shape is not None), default=0)
        if not rank:
            # The numeric check settles it, at each rank that the operator allows.
            return any((a < 0) != (b < 0) for a, b in zip(ours, theirs, strict=True))
        return sorted(n % rank for n in ours) == sorted(n % rank for n in theirs)

    def value_of(self, tensor: str) -> Any:
        if not tensor:
            return None
        value = self._inference.constant(tensor)
        return _UNKNOWN if value is None else value

    def has_value(
        self, attempt: Attempt, term: Ref | Literal, actual: Any, subject: Callable[[], str]
    ) -> bool:
        if actual is _UNKNOWN:
            return self.fail(attempt, lambda: f"{subject()} is not a constant")
        if isinstance(term, Ref) and term.name not in attempt.names:
            name = term.name
            if actual is None or not (self._attrs[name].type.is_list or np.size(actual) == 1):
                return self.fail(attempt, lambda: f"{subject()} is not one number, as `{name}` is")
            attempt.names[name] = plain(actual)
            return True
        wanted = attempt.names[term.name] if isinstance(term, Ref) else term.value
        return _equals(actual, wanted) or self.fail(
            attempt, lambda: f"{subject()} is {shown(actual)}, not {shown(wanted)}", 2
        )


def _equals(actual: Any, wanted: Any) -> bool:
    if isinstance(actual, np.ndarray):
        if actual.size != (len(wanted) if isinstance(wanted, tuple) else 1):
            return False
        if actual.dtype.itemsize == 2 and actual.dtype.kind not in "iu" and type(wanted) is float:
            with np.errstate(over="ignore"):
                wanted = float(actual.dtype.type(wanted))
    return is_equal(actual, wanted)
