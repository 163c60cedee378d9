"""Finds the places where a `graph` pattern fits, by walking back from each node it could end in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, starmap, takewhile
from typing import Any, NamedTuple

import numpy as np

from npugen.graph.errors import Unsupported
from npugen.graph.facts import Facts
from npugen.graph.match import Candidate, Findings, Lead, Match, NearMiss, is_equal, plain, shown
from npugen.graph.model import Node
from npugen.graph.nodes.table import NodeType
from npugen.graph.outline import Outline, Sieve
from npugen.runtime.dtypes import DType
from npugen.spec.fusion import ANY, Call, Either, Fusion, Literal, Ref, Term, result_names, walk
from npugen.spec.model import Operator

# Commutative operands can fit in many ways, of which only some have the operator's shapes.
_MOST_READINGS = 16
# How many nodes must fit for a failure to be worth telling.
_NEAR = 3
_AXES = ("axes", "axis", "reduction_indices")
_UNKNOWN = object()


class _State(NamedTuple):
    """`names` holds tensors, and the values of attributes."""

    names: dict[str, Any]
    nodes: tuple[Node, ...] = ()


_NOWHERE: tuple[int, _State, Callable[[], str]] = 0, _State({}), str


class GraphMatcher:
    def __init__(self, facts: Facts, sieve: Sieve, fusion: Fusion, operator: Operator) -> None:
        self._facts, self._tree, self._fusion, self._operator = facts, sieve.tree, fusion, operator
        self._producers = facts.graph.producers
        self._steps = {name: step for step in fusion.graph for name in step.names if name != ANY}
        self._results = result_names(fusion.graph, list(operator.outputs))
        self._size = sum(isinstance(t, Call) for step in fusion.graph for t in walk(step.term))
        last, *self._others = sorted(self._results, key=list(self._steps).index, reverse=True)
        self._end = Ref(last)
        self._outline = Outline(sieve, self._steps)
        self._is_explaining, self._nearest = False, _NOWHERE

    def find(self, explain: bool) -> Findings:
        places, findings = self._outline.places(self._end).covers, Findings()
        unseen = self._size if self._others else 0
        ends = (node for kind in self._end_types(self._end) for node in self._tree.by_type[kind])
        if explain:
            misses = (self._near_miss(tensor) for node in ends for tensor in node.outputs if tensor)
            findings.near_misses += filter(None, misses)
        for tensor in sorted(filter(None, places), key=lambda t: (self._producers[t].position, t)):
            follow, end = partial(self._candidate, tensor), self._producers[tensor]
            findings.candidates.append(Lead(tensor, end, places[tensor], unseen, follow))
        return findings

    def _states(self, tensor: str) -> Iterator[_State]:
        return self._with_results(self._others, self._match(self._end, tensor, _State({})))

    def _candidate(self, tensor: str) -> Candidate | None:
        states = self._states(tensor)
        if (first := next(states, None)) is None:
            return None
        name = _common_scope(first.nodes) or self._operator.name
        readings = partial(self._readings, chain([first], states))
        return Candidate(tensor, name, set(first.nodes), readings)

    def _near_miss(self, tensor: str) -> NearMiss | None:
        """With the sieve off, matching goes as far as it can."""
        self._is_explaining, self._nearest = True, _NOWHERE
        found = next(self._states(tensor), None)
        self._is_explaining = False
        depth, state, reason = self._nearest
        if found or depth < min(_NEAR, max(1, self._size - 1)):
            return None
        return NearMiss(tensor, reason(), state.nodes)

    def _fail(self, state: _State, reason: Callable[[], str], weight: int = 0) -> None:
        if self._is_explaining and len(state.nodes) + weight > self._nearest[0]:
            self._nearest = len(state.nodes) + weight, state, reason

    def _end_types(self, term: Term) -> dict[str, None]:
        match term:
            case Call(type=kind):
                return {kind: None}
            case Either(options=options):
                return {kind: None for option in options for kind in self._end_types(option)}
            case Ref(name=name) if name in self._steps:
                return self._end_types(self._steps[name].term)
        return {}

    def _readings(self, states: Iterator[_State]) -> Iterator[Match]:
        operator = self._operator
        for names, nodes in islice(states, _MOST_READINGS):
            attrs = {name: names[name] for name in operator.attrs if name in names}
            inputs = [names.get(name, "") for name in operator.inputs]
            outputs = [names[name] for name in self._results]
            yield Match(set(nodes), inputs, outputs, {**self._fusion.result.attrs, **attrs})

    def _with_results(self, results: list[str], states: Iterator[_State]) -> Iterator[_State]:
        """A result that the last does not lead back to is sought downstream of what is bound."""
        if not results:
            yield from states
            return
        for state in states:
            tensors = [state.names[results[0]]] if results[0] in state.names else self._below(state)
            for tensor in tensors:
                found = self._match(Ref(results[0]), tensor, state)
                yield from self._with_results(results[1:], found)

    def _below(self, state: _State) -> Iterator[str]:
        kinds = {t.type for s in self._fusion.graph for t in walk(s.term) if isinstance(t, Call)}
        level = [value for name, value in state.names.items() if name not in self._operator.attrs]
        taken = {state.names.get(name) for name in self._results}
        seen: set[Node] = set()
        for _ in range(self._size - len(set(state.nodes))):
            users = (user for t in level for user in self._facts.graph.consumers.get(t, ()))
            nodes = dict.fromkeys(user for user in users if user.type in kinds and user not in seen)
            seen.update(nodes)
            level = [tensor for node in nodes for tensor in node.outputs if tensor]
            yield from (tensor for tensor in level if tensor not in taken)

    def _match(self, term: Term, tensor: str, state: _State, port: int = 0) -> Iterator[_State]:
        if isinstance(term, Call):
            node = self._producers.get(tensor)
            if node and node.type == term.type and node.outputs[port : port + 1] == [tensor]:
                return self._match_node(term, node, _State(state.names, (*state.nodes, node)))
            self._fail(state, lambda: f"the pattern has {term.type} for {node or repr(tensor)}")
            return iter(())
        if isinstance(term, Either):
            options = [option for option in term.options if self._admits(option, tensor)]
            if len(options) == 1:
                return self._match(options[0], tensor, state, port)
            return chain.from_iterable(self._match(t, tensor, state, port) for t in options)
        if isinstance(term, Literal) or term.name in self._operator.attrs:
            return self._match_value(term, self._value_of(tensor), state, lambda: f"'{tensor}'")
        return self._match_name(term.name, tensor, state)

    def _match_name(self, name: str, tensor: str, state: _State) -> Iterator[_State]:
        if name == ANY or state.names.get(name) == tensor:
            return iter([state])
        if name in state.names or not tensor:
            self._fail(state, lambda: f"'{tensor}' is not the `{name}` that the rest of it uses")
            return iter(())
        step = self._steps.get(name)
        bound = {name: tensor}
        if step and len(step.names) > 1 and tensor in self._producers:
            outputs = self._producers[tensor].outputs
            if len(outputs) < len(step.names):
                return iter(())
            bound = dict(zip(step.names, outputs, strict=False))
        state = _State(state.names | bound, state.nodes)
        if step is None:
            return iter([state])
        return self._match(step.term, tensor, state, step.names.index(name))

    def _match_node(self, call: Call, node: Node, state: _State) -> Iterator[_State]:
        entry = self._facts.table.get(node.type)
        inputs = node.inputs + [""] * (len(call.operands) - len(node.inputs))
        operands = list(zip(call.operands, inputs, strict=False))
        if entry and len(inputs) > len(call.operands) and entry.inputs[-1][0] == "*":
            self._fail(state, lambda: f"{node} has {len(inputs)} inputs, not {len(operands)}")
            return
        keywords = list(_unsettled(call, node, entry)) if call.keywords else []
        if entry and entry.static and len(operands) > 1:
            # An input that gives axes or bounds compares as its keyword does.
            ports = _port_names(self._facts, node)
            for k in reversed(range(min(len(ports), len(operands)))):
                if ports[k] in entry.static and isinstance(call.operands[k], Literal):
                    keywords.append((ports[k], operands.pop(k)[0]))
        orders = [operands]
        if entry and entry.commutative and len(operands) == 2 and inputs[0] != inputs[1]:
            orders.append(list(zip(call.operands, reversed(inputs), strict=False)))
        for checked in self._match_keywords(keywords, node, state) if keywords else [state]:
            for order in orders:
                if len(orders) == 1 or all(starmap(self._admits, order)):
                    yield from self._match_all(order, checked)

    def _admits(self, term: Term, tensor: str) -> bool:
        return self._is_explaining or self._outline.admits(term, tensor)

    def _match_all(self, pairs: Sequence[tuple[Term, str]], state: _State) -> Iterator[_State]:
        if not pairs:
            return iter([state])
        states = self._match(*pairs[0], state)
        if len(pairs) == 1:
            return states
        return chain.from_iterable(map(partial(self._match_all, pairs[1:]), states))

    def _match_keywords(
        self, keywords: list[tuple[str, Term]], node: Node, state: _State
    ) -> list[_State]:
        states = [state]
        for name, term in keywords:
            states = [new for old in states for new in self._match_keyword(name, term, node, old)]
        return states

    def _match_keyword(self, name: str, term: Term, node: Node, state: _State) -> Iterator[_State]:
        if isinstance(term, Either):
            found = (self._match_keyword(name, option, node, state) for option in term.options)
            return chain.from_iterable(found)
        entry = self._facts.table.get(node.type)
        tensors = dict(zip(_port_names(self._facts, node), node.inputs, strict=False))
        defaults = entry.attrs if entry else {}
        if name in _AXES:
            name = next(
                (n for n in _AXES if n in tensors or n in node.attrs or n in defaults), name
            )
        is_tensor = isinstance(term, Call) or (
            isinstance(term, Ref) and term.name not in self._operator.attrs
        )
        if is_tensor:
            return self._match(term, tensors.get(name, ""), state)
        if tensors.get(name):
            actual = self._value_of(tensors[name])
        else:
            actual = node.attrs.get(name, defaults.get(name))
        if isinstance(term, Literal):
            if isinstance(actual, DType) and isinstance(term.value, int):
                term = Literal(self._facts.graph.dtype_codes.get(term.value))
            elif name in _AXES and self._are_same_axes(node, actual, term.value):
                return iter([state])
        return self._match_value(term, actual, state, lambda: f"{name} of {node}")

    def _are_same_axes(self, node: Node, actual: Any, wanted: Any) -> bool:
        ours, theirs = (v if isinstance(v, tuple | list) else (v,) for v in (plain(actual), wanted))
        if len(ours) != len(theirs) or not all(isinstance(n, int) for n in (*ours, *theirs)):
            return False
        if tuple(ours) == tuple(theirs):
            return True
        if node.type == "Slice" and len(ours) > 1:
            return False
        ports = _port_names(self._facts, node)
        shapes = [self._facts.type(node.inputs[ports.index("x") if "x" in ports else 0]).shape]
        shapes.append(self._facts.type(node.outputs[0]).shape)
        rank = max((len(shape) for shape in shapes if shape is not None), default=0)
        if not rank:
            # The numeric check settles it, at each rank that the operator allows.
            return any((a < 0) != (b < 0) for a, b in zip(ours, theirs, strict=True))
        return sorted(n % rank for n in ours) == sorted(n % rank for n in theirs)

    def _value_of(self, tensor: str) -> Any:
        if not tensor:
            return None
        value = self._facts.constant(tensor)
        return _UNKNOWN if value is None else value

    def _match_value(
        self, term: Term, actual: Any, state: _State, subject: Callable[[], str]
    ) -> Iterator[_State]:
        if actual is _UNKNOWN:
            self._fail(state, lambda: f"{subject()} is not a constant")
            return
        if isinstance(term, Ref) and term.name not in state.names:
            is_list = self._operator.attrs[term.name].type.is_list
            if actual is not None and (is_list or np.size(actual) == 1):
                yield _State(state.names | {term.name: plain(actual)}, state.nodes)
            else:
                self._fail(state, lambda: f"{subject()} is not one number, as `{term.name}` is")
            return
        wanted = state.names[term.name] if isinstance(term, Ref) else getattr(term, "value", None)
        if _equals(actual, wanted):
            yield state
        else:
            self._fail(state, lambda: f"{subject()} is {shown(actual)}, not {shown(wanted)}", 2)


def _unsettled(call: Call, node: Node, entry: NodeType | None) -> Iterator[tuple[str, Term]]:
    """The keywords, less those that plainly hold, as most do."""
    attrs = (entry.attrs if entry else {}) | dict(node.attrs.items())
    for name, term in call.keywords.items():
        actual = attrs.get(name)
        is_plain = isinstance(actual, int | tuple)
        if not (is_plain and isinstance(term, Literal) and actual == term.value):
            yield name, term


def _equals(actual: Any, wanted: Any) -> bool:
    if isinstance(actual, np.ndarray):
        if actual.size != (len(wanted) if isinstance(wanted, tuple) else 1):
            return False
        if actual.dtype.itemsize == 2 and actual.dtype.kind not in "iu" and type(wanted) is float:
            with np.errstate(over="ignore"):
                wanted = float(actual.dtype.type(wanted))
    return is_equal(actual, wanted)


def _port_names(facts: Facts, node: Node) -> list[str]:
    entry = facts.table.get(node.type)
    try:
        return entry.port_names(len(node.inputs)) if entry else []
    except Unsupported:
        return []


def _common_scope(nodes: Sequence[Node]) -> str:
    paths = [scope.split("/") for scope in {node.scope for node in nodes}]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return "/".join(names[0] for names in shared)
