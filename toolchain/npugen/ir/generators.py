"""Ranges, and the reductions and sorts over generators."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from npugen.ir import numbers, reducers
from npugen.ir.arith.algebra import ONE, ZERO, add, constant, has_data, number
from npugen.ir.builder import count_of
from npugen.ir.expr import (
    TRUE,
    Axis,
    Component,
    Expr,
    Kind,
    Ranked,
    Reducer,
    Reduction,
    Var,
    integer,
)
from npugen.ir.functions import help_for
from npugen.ir.numbers import BOOL, INT64, Value
from npugen.ir.program import tensors_in
from npugen.spec.diagnostics import suggest
from npugen.spec.model import Attribute

if TYPE_CHECKING:
    from npugen.ir.reader import Reader


@dataclass(frozen=True)
class Range:
    """With a `step`, it has `stop - start` values from `first` on. `is_size` is for a bare size."""

    start: Expr
    stop: Expr
    is_size: bool = False
    is_reversed: bool = False
    first: Expr | None = None
    step: Expr = ONE

    def at(self, counter: Expr) -> Value:
        if self.first is None:
            return numbers.weak(counter)
        moved = numbers.call(INT64, "mul", counter, self.step)
        return numbers.weak(numbers.call(INT64, "add", self.first, moved))


def read_range(reader: Reader, node: ast.expr) -> Range:
    what = "a range's end"
    match node:
        case ast.Call(ast.Name("reversed"), [inner], []):
            found = read_range(reader, inner)
            return replace(found, is_reversed=not found.is_reversed)
        case ast.Call(ast.Name("range"), [end], []):
            stop = reader.integer(end, what)
            return Range(ZERO, stop, isinstance(stop, Var) and stop.kind is Kind.SIZE)
        case ast.Call(ast.Name("range"), [first, end], []):
            return Range(reader.integer(first, what), reader.integer(end, what))
        case ast.Call(ast.Name("range"), [first, end, step], []):
            return _stepped(reader, reader.integer(first, what), reader.integer(end, what), step)
        case ast.Call(ast.Name("range")):
            help = "write `range(stop)`, `range(start, stop)` or `range(start, stop, step)`"
            raise reader.formula.error("arguments", "`range` takes 1 to 3 integers", node, help)
    return Range(ZERO, reader.integer(node, "an axis's size"), is_size=True)


def _stepped(reader: Reader, first: Expr, end: Expr, node: ast.expr) -> Range:
    step = reader.integer(node, "a range's step")
    if step is ZERO:
        raise reader.formula.error("bad-value", "a step cannot be 0", node, "leave it out for 1")
    if step is ONE:
        return Range(first, end)
    if step is integer(-1):
        start, stop = (_plus_one(x) for x in (end, first))
        return Range(start, stop, is_reversed=True)
    if (known := reader.scope.for_caller(step)) is not None:
        message = f"the step {reader.formula.quote(node)} must not be 0"
        reader.scope.require_where(reader.guards, numbers.call(BOOL, "ne", known, ZERO), message)
    below = numbers.call(INT64, "floordiv", numbers.call(INT64, "sub", first, end), step)
    return Range(ZERO, numbers.call(INT64, "neg", below), first=first, step=step)


def _plus_one(limit: Expr) -> Expr:
    return numbers.call(INT64, "add", limit, ONE) if has_data(limit) else add(limit, 1)


@dataclass(frozen=True)
class _Sequence:
    axes: tuple[Axis, ...]
    when: Expr
    values: tuple[Value, ...]

    def folded(self, fold: reducers.Fold) -> tuple[Value, ...]:
        reduction = Reduction(fold.reducer, self.axes, self.when, fold.values)
        return tuple(
            Value(Component(type.dtype.wide, reduction, position), type)
            for position, type in enumerate(fold.types)
        )


def reduction(
    reader: Reader, node: ast.Call, name: str, over: ast.GeneratorExp
) -> tuple[Value, ...]:
    own, rules = reader.scope.reducers, reader.rules
    known = (*reducers.BUILT_IN, *reducers.DERIVED)
    if name not in (*own, *known):
        message, help = f"unknown reducer `{name}`", help_for(name, known, own)
        raise reader.formula.error("unknown-reducer", message, node.func, help)
    # A spec comes first, so that one with a built-in's name is refused and not passed over.
    spec = own.get(name)
    if not spec and name in ("sorted", "argsort"):
        message, help = f"`{name}` needs a rank", f"write `{name}(...)[r]`"
        raise reader.formula.error("arguments", message, node, help)
    attrs = keyword_values(reader, node, name, spec.attrs if spec else {})
    sequence = _sequence(reader, name, over)
    if spec:
        fold = reducers.user_written(spec, sequence.values, reader.scope.rules, attrs)
        return sequence.folded(fold)
    reducers.check_count(name, sequence.values)
    if name == "logsumexp":
        (term,) = (rules.cast(x, rules.floating(x).dtype) for x in sequence.values)
        if rules.keeps_functions:
            whole = Reducer(name, (number(term.dtype, -math.inf),))
            return sequence.folded(reducers.Fold(whole, (term.expr,), (term.type,)))
        pair = term, Value(number(term.dtype, 1), term.type)
        fold = reducers.user_written(reducers.LOG_SUM_EXP, pair, reader.scope.rules)
        peak, total = sequence.folded(fold)
        return (rules.apply("add", peak, rules.apply("log", total)),)
    results = sequence.folded(reducers.built_in("sum" if name == "mean" else name, sequence.values))
    if name == "mean":
        return (rules.apply("div", *results, numbers.weak(count_of(sequence.axes, sequence.when))),)
    return results


def ranked(
    reader: Reader, node: ast.Call, name: str, over: ast.GeneratorExp, at: ast.expr
) -> tuple[Value, ...]:
    match node.keywords:
        case [] | [ast.keyword("reverse", ast.Constant(bool()))]:
            reverse = any(getattr(x.value, "value", False) for x in node.keywords)
        case _:
            message = f"beside its generator, `{name}` takes only `reverse=True`"
            help = "choose at the call with `a if condition else b`"
            raise reader.formula.error("arguments", message, node, help)
    sequence, rank = _sequence(reader, name, over), reader.integer(at, "a rank")
    reducers.check_count(name, sequence.values)
    count = count_of(sequence.axes, sequence.when)
    if (fixed := constant(rank)) is not None and not 0 <= fixed < (constant(count) or math.inf):
        help = "ranks count from 0, and negative ones do not wrap; `reverse=True` starts at the top"
        raise reader.formula.error("out-of-range", "no value has this rank", at, help)
    reader.ranks.append((rank, count))
    orders = sequence.folded(reducers.sort(sequence.values, reverse))
    return tuple(
        Value(Ranked(x.expr.dtype, x.expr, rank), x.type)
        for x in orders
        if isinstance(x.expr, Component)
    )


def keyword_values(
    reader: Reader, node: ast.Call, name: str, attrs: Mapping[str, Attribute]
) -> list[Value]:
    """The value of each of a reducer's attributes."""
    given = {keyword.arg: keyword for keyword in node.keywords}
    for key, keyword in given.items():
        if key not in attrs:
            help = suggest(str(key), attrs) if attrs else "the generator says what is reduced"
            raise reader.formula.error("arguments", f"`{name}` takes no `{key}`", keyword, help)
    values = []
    for key, attr in attrs.items():
        if key in given:
            values.append(attribute_value(reader, attr, given[key].value))
        elif isinstance(attr.default, int | float):
            values.append(numbers.literal(attr.default))
        else:
            help = f"write `{name}((x[k] for k in N), {key}=...)`"
            raise reader.formula.error("arguments", f"`{name}` needs `{key}`", node, help)
    return values


def attribute_value(reader: Reader, attr: Attribute, node: ast.expr) -> Value:
    """A number for an attribute of a reducer or of an operator."""
    value, dtype = reader.value(node), attr.type.dtype
    if value.dtype.is_float and not dtype.is_float:
        message = f"`{attr.name}` has the type {attr.type}, and this is a float"
        raise reader.formula.error("type-mismatch", message, node, "cast it, as in `int64(x)`")
    return reader.rules.cast(value, dtype, weak=True)


def _sequence(reader: Reader, name: str, over: ast.GeneratorExp) -> _Sequence:
    outer = reader.names, reader.indices, reader.axes, reader.guards
    when = numbers.literal(True)
    for clause in over.generators:
        _enter_axis(reader, clause, when.expr, name, guards=outer[3])
        for condition in clause.ifs:
            when = numbers.logical("and", when, reader.value(condition))
            reader.guards = [*reader.guards, when.expr]
    axes, values = reader.axes[len(outer[2]) :], reader.values(over.elt)
    reader.names, reader.indices, reader.axes, reader.guards = outer
    controls = [when.expr, *(end for axis in axes for end in (axis.start, axis.stop))]
    if not all(map(reader.scope.is_weak, (*values, *map(numbers.weak, controls)))):
        types = (reader.rules.strong(value.type) for value in values)
        values = tuple(
            Value(numbers.convert(x, t.dtype), t) for x, t in zip(values, types, strict=True)
        )
    return _Sequence(axes, when.expr, values)


def _enter_axis(
    reader: Reader, clause: ast.comprehension, when: Expr, reducer: str, guards: list[Expr]
) -> None:
    if not isinstance(clause.target, ast.Name) or clause.is_async:
        help = "give each index its own clause, as in `for h in H for w in W`"
        raise reader.formula.error(
            "unsupported-syntax", "`for` takes one index", clause.target, help
        )
    found = read_range(reader, clause.iter)
    start, stop = found.start, found.stop
    if found.is_size and reducer in reducers.EXTREMA and (size := reader.scope.for_caller(stop)):
        quoted = reader.formula.quote(clause.iter)
        message = f"{reducer} over an axis of size 0: {quoted} must be at least 1"
        reader.scope.require_where(guards, numbers.call(BOOL, "gt", size, ZERO), message)
    if when is not TRUE and tensors_in(start, stop):
        # An earlier `if` guards the reads in the limits too.
        start, stop = (numbers.call(INT64, "select", when, x, ZERO) for x in (start, stop))
    counter: Expr
    counter = index = reader.new_index(clause.target)
    if found.is_reversed:
        last = numbers.call(INT64, "sub", numbers.call(INT64, "add", start, stop), ONE)
        counter = numbers.call(INT64, "sub", last, index)
    reader.names[clause.target.id] = found.at(counter)
    reader.axes = (*reader.axes, Axis(index, start, stop))
