"""Reducers, built in and user-written, at the types of one call."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from npugen.ir import numbers
from npugen.ir.bounds import of_dtype
from npugen.ir.expr import ASCENDING, DESCENDING, Expr, Reducer, Var
from npugen.ir.numbers import Value
from npugen.ir.promotion import Type, widened
from npugen.ir.rules import Rules
from npugen.ir.syntax import Formula
from npugen.ir.translate import Translator, check_size
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import error, suggest
from npugen.spec.model import ReducerSpec
from npugen.spec.operators import parse_reducer
from npugen.spec.source import Document

ARG_EXTREMA = ("argmax", "argmin")
# These have no answer over an axis of size 0.
EXTREMA = ("max", "min", *ARG_EXTREMA)
BUILT_IN = ("sum", "prod", "any", "all", *EXTREMA)
# A spec's own reducer may take one of these names.
DERIVED = ("mean", "logsumexp", "sorted", "argsort")

# It takes one exponential a step, and none of `inf - inf`.
_LOG_SUM_EXP = {
    "reducer": "logsumexp",
    "state": ["peak", "total"],
    "identity": "peak, total = lowest, 0",
    "combine": """
        peak = max(a.peak, b.peak)
        share = 1 if a.peak == b.peak else exp(-abs(a.peak - b.peak))
        leads = a.peak >= b.peak
        total = a.total * (1 if leads else share) + b.total * (share if leads else 1)
    """,
    "laws": ["associative", "commutative"],
}
LOG_SUM_EXP = parse_reducer(Document(_LOG_SUM_EXP))


@dataclass(frozen=True)
class Fold:
    """A reducer with the values that it is fed, and the types of its results."""

    reducer: Reducer
    values: tuple[Expr, ...]
    types: tuple[Type, ...]


def check_count(name: str, values: tuple[Value, ...]) -> None:
    has_index = name in (*ARG_EXTREMA, "argsort")
    if len(values) != 1 + has_index:
        takes = "(index, value) pairs" if has_index else "single values"
        help = f"write `{name}({'(k, x[k])' if has_index else 'x[k]'} for k in N)`"
        raise error("value-count", f"`{name}` takes {takes}", None, help)


def sort(values: tuple[Value, ...], reverse: bool) -> Fold:
    reducer = Reducer(
        DESCENDING if reverse else ASCENDING, (), associative=False, commutative=False
    )
    types = tuple(Type(DType.INT32) if x.dtype is DType.BOOL else x.type for x in values)
    fed = (numbers.convert(x, type.dtype) for x, type in zip(values, types, strict=True))
    return Fold(reducer, tuple(fed), types)


def built_in(name: str, values: tuple[Value, ...]) -> Fold:
    check_count(name, values)
    *payload, value = values
    type = value.type
    if name in ("any", "all") or (name in ("max", "min") and type.dtype is DType.BOOL):
        name = {"max": "any", "min": "all"}.get(name, name)
        type, identity = Type(DType.BOOL, type.weak), int(name == "all")
    elif name in ("sum", "prod"):
        type, identity = _accumulated(name, type), int(name == "prod")
    else:
        limit = type.dtype.lowest if name.endswith("max") else type.dtype.highest
        return _extremum(name, payload, value, limit)
    reducer = Reducer(name, (numbers.constant(identity, type.dtype),))
    return Fold(reducer, (numbers.convert(value, type.dtype),), (type,))


def _accumulated(name: str, term: Type) -> Type:
    if term.dtype.is_float:
        return Type(term.dtype.wide, term.weak)
    # A sum of narrow integers is signed, so that the difference of two is exact.
    if term.dtype.is_unsigned and (name == "prod" or term.limits is None):
        return Type(DType.UINT64)
    return Type(DType.INT64, term.weak, unsigned=term.is_unsigned and not term.weak)


def _with_any_identity(type: Type) -> Type:
    """A state may hold the limits of its dtype, whatever the bounds of the values."""
    return replace(type, bounds=None if type.weak else type.bounds and of_dtype(type.dtype))


def _extremum(name: str, payload: list[Value], value: Value, limit: float) -> Fold:
    # Bools are ordered as integers.
    types = [
        Type(DType.INT32) if each.dtype is DType.BOOL else _with_any_identity(each.type)
        for each in (*payload, value)
    ]
    starts = [-1] * len(payload) + [limit]
    identity = tuple(numbers.constant(n, t.dtype) for n, t in zip(starts, types, strict=True))
    fed = zip((*payload, value), types, strict=True)
    values = tuple(numbers.convert(each, type.dtype) for each, type in fed)
    return Fold(Reducer(name, identity, commutative=not payload), values, tuple(types))


def user_written(
    spec: ReducerSpec, values: tuple[Value, ...], rules: Rules, attrs: Sequence[Value] = ()
) -> Fold:
    """Each of `attrs` joins the tuple, and is handed on in a component of its own."""
    if len(values) != len(spec.state):
        message = f"`{spec.name}` has {len(spec.state)} state components, but gets {len(values)}"
        help = f"pass a tuple for ({', '.join(spec.state)})"
        raise error("value-count", message, None, help)
    values = (*values, *attrs)
    reducer, types = _typed(spec, tuple(rules.strong(v.type) for v in values), rules)
    fed = (numbers.convert(v, type.dtype.wide) for v, type in zip(values, types, strict=True))
    return Fold(reducer, tuple(fed), types[: len(spec.state)])


def _typed(
    spec: ReducerSpec, types: tuple[Type, ...], rules: Rules
) -> tuple[Reducer, tuple[Type, ...]]:
    """The reducer, with its state widened from `types` until it holds all that it is assigned."""
    if spec.name in (*BUILT_IN, "range", "len"):
        message = f"`{spec.name}` is built into the formula language"
        raise error("reserved-name", message, spec.place["reducer"].span, "rename the reducer")
    start, step = Formula(spec.identity), Formula(spec.combine)
    while True:
        states = {
            side: {
                name: Value(Var(type.dtype.wide, f"{side}.{name}"), type)
                for name, type in zip((*spec.state, *spec.attrs), types, strict=True)
            }
            for side in "ab"
        }
        identity = [
            _adapted(_Block(start, rules, spec, _limits(type)).state()[position], type)
            for position, type in enumerate(types[: len(spec.state)])
        ] + [numbers.literal(False)] * len(spec.attrs)
        attrs = {name: states["b"][name] for name in spec.attrs}
        combined = [*_Block(step, rules, spec, attrs, states).state(), *attrs.values()]
        grown = tuple(map(rules.common, states["a"].values(), combined, identity))
        if grown == types:
            break
        types = tuple(map(widened, types, grown))

    def converted(formula: Formula, state: list[Value]) -> tuple[Expr, ...]:
        with formula.pointing_at(formula.statements[-1]):
            pairs = zip(state, types, strict=True)
            return tuple(numbers.convert(value, type.dtype.wide) for value, type in pairs)

    left, right = (
        tuple(v.expr for v in states[side].values() if isinstance(v.expr, Var)) for side in "ab"
    )
    laws = spec.associative, spec.commutative
    reducer = Reducer(
        spec.name, converted(start, identity), left, right, converted(step, combined), *laws
    )
    return reducer, types


def _limits(type: Type) -> dict[str, Value]:
    limits = {"lowest": type.dtype.lowest, "highest": type.dtype.highest}
    held = _with_any_identity(type)
    return {name: Value(numbers.constant(n, type.dtype), held) for name, n in limits.items()}


def _adapted(identity: Value, type: Type) -> Value:
    """An identity of `0.0`, `1e9` or `inf` suits an integer state too, but `0.5` needs a float."""
    number, dtype = identity.literal, type.dtype
    if number is None or dtype.is_float:
        return identity
    if dtype is DType.BOOL:
        return numbers.literal(bool(number)) if number in (0, 1) else identity
    if isinstance(number, float) and abs(number) > dtype.wide.highest:
        return numbers.literal(dtype.lowest if number < 0 else dtype.highest)
    return numbers.literal(int(number)) if float(number).is_integer() else identity


class _Block(Translator):
    """The assignments of a reducer's `identity` or `combine`."""

    def __init__(
        self,
        formula: Formula,
        rules: Rules,
        spec: ReducerSpec,
        names: Mapping[str, Value],
        states: Mapping[str, Mapping[str, Value]] | None = None,
    ) -> None:
        super().__init__(formula, rules)
        self.spec = spec
        self.names = dict(names)
        self.states = states or {}

    def state(self) -> list[Value]:
        for statement in self.formula.statements:
            self.assign_names(statement, self.names, self.spec.state[0])
        span = self.formula.text.place.key_span
        for name in self.spec.state:
            if name not in self.names:
                message = f"the state component `{name}` is never assigned"
                raise error("unassigned", message, span, f"add a line `{name} = ...`")
        state = [self.names[name] for name in self.spec.state]
        check_size((value.expr for value in state), span)
        return state

    def name(self, node: ast.Name) -> Value:
        if node.id in self.names:
            return self.names[node.id]
        if self.states and node.id in self.spec.state:
            help = f"write `a.{node.id}` or `b.{node.id}`"
            raise self.formula.error("unknown-name", f"`{node.id}` is not yet assigned", node, help)
        help = "a reducer sees only `a` and `b` in `combine`, and the limits in `identity`"
        return self.constant(node, self.names, help)

    def element(self, node: ast.Subscript | ast.Attribute) -> Value:
        match node:
            case ast.Attribute(ast.Name(side), name) if side in self.states:
                if name in self.spec.state:
                    return self.states[side][name]
                message, help = f"the state has no `{name}`", suggest(name, self.spec.state)
                raise self.formula.error("unknown-name", message, node, help)
        message = f"a reducer cannot read {self.formula.quote(node)}"
        help = f"in `combine`, write `a.{self.spec.state[0]}` or `b.{self.spec.state[0]}`"
        raise self.formula.error("unsupported-syntax", message, node, help)

    def reduction(self, node: ast.Call, name: str, over: ast.GeneratorExp) -> tuple[Value, ...]:
        message = "a reducer cannot hold a reduction"
        raise self.formula.error("unsupported-syntax", message, node, "move it into the operator")
