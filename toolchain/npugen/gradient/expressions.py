"""Typed expressions as formula text that means the same in every column."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from npugen.gradient.workspace import Workspace, spelling, unused
from npugen.ir.arith.algebra import ZERO, call
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.expr import (
    BATCH_INDEX,
    DESCENDING,
    TRUE,
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Kind,
    Presence,
    Ranked,
    Read,
    Reduction,
    Var,
    walk,
)
from npugen.ir.operations import OPERATIONS, Typing
from npugen.ir.printer import format_expr
from npugen.ir.reducers import EXTREMA
from npugen.runtime.dtypes import DType

# A value that is used again gets a `def` once it has so many nodes.
_LONG = 14

# The name of each index that is in scope.
Indices = Mapping[Var, str]


class Expressions:
    """`roots` are all that will be written. `definitions` gathers the `def`s that they need."""

    def __init__(
        self, space: Workspace, words: Mapping[str, tuple[str, ...]], roots: Iterable[Expr]
    ) -> None:
        self.space, self.words = space, words
        self.definitions: dict[tuple[tuple[str, ...], str], str] = {}
        shaped = {name for name, tensor in space.tensors.items() if tensor.shape}
        self._numbers = space.names - shaped
        self._shared = _worth_naming(list(roots))

    def entered(self, indices: Indices, axes: Iterable[Axis]) -> Indices:
        names = dict(indices)
        for var in (x.var for x in axes if x.var is not BATCH_INDEX):
            stem, taken = spelling(var.name).lower(), (*self._numbers, *names.values())
            # The batch axes of a call have no names of their own.
            letters = (x for x in "abcd" if re.fullmatch(r"batch\d+", stem) and x not in taken)
            names[var] = unused(next(letters, stem), taken)
        return names

    def text(self, node: Expr, indices: Indices) -> str:
        return format_expr(self._exact(node, indices))

    def integer(self, node: Expr, indices: Indices) -> str:
        """A subscript or a limit, which may be of any integer type."""
        return format_expr(self._plain(_uncast(node), indices))

    def element(self, read: Read, indices: Indices) -> str:
        return format_expr(self._shown(read, indices))

    def range(self, axis: Axis, indices: Indices, may_be_size: bool = True) -> str:
        start, stop = self.integer(axis.start, indices), self.integer(axis.stop, indices)
        if axis.start is not ZERO or not may_be_size:
            return f"range({start}, {stop})"
        is_size = isinstance(axis.stop, Const) or (
            isinstance(axis.stop, Var) and axis.stop.kind is not Kind.INDEX
        )
        return stop if is_size and stop.isalnum() else f"range({stop})"

    def _exact(self, node: Expr, indices: Indices) -> Expr:
        """With just its own type: left bare, a narrow integer would widen as far as it needs."""
        shown = self._plain(node, indices)
        if _is_converted(node):
            return Call(node.dtype, "mul", (Const(node.dtype, 1.0), shown))
        stored = self.space.tensors[node.tensor].dtype if isinstance(node, Read) else node.dtype
        stored = node.to if isinstance(node, Cast) else stored
        is_literal = isinstance(node, Const) and node.dtype is not DType.INT64
        if node.dtype.is_integer and (stored is not node.dtype or is_literal):
            return Cast(node.dtype, node.dtype, shown)
        return shown

    def _plain(self, node: Expr, indices: Indices) -> Expr:
        if node not in self._shared:
            return self._shown(node, indices)
        free = (x for x in node.free if x.kind is Kind.INDEX and x is not BATCH_INDEX)
        used = sorted(free, key=sort_key)
        own = self.entered({}, (Axis(x, ZERO, ZERO) for x in used))
        key = tuple(own.values()), format_expr(self._shown(node, own))
        if key not in self.definitions:
            stem = (
                "holds" if node.dtype is DType.BOOL else "value" if node.dtype.is_float else "place"
            )
            self.definitions[key] = unused(stem, (*self.definitions.values(), *self.space.names))
        return Call(
            node.dtype, self.definitions[key], tuple(Var(x.dtype, indices[x]) for x in used)
        )

    def _shown(self, node: Expr, indices: Indices) -> Expr:
        match node:
            case Presence(tensor=name):
                return Var(node.dtype, f"({name} is not None)")
            case Var():
                return Var(node.dtype, indices.get(node, node.name))
            case Read(subscripts=place):
                return node.with_operands(tuple(self._plain(_uncast(x), indices) for x in place))
            case Cast(to=DType.FLOAT64, value=value):
                return self._plain(value, indices)
            case Cast(value=value):
                return replace(node, value=self._plain(value, indices))
            case Call(op="eq", args=(Var(name=name), Const(value=int(at)))) if name in self.words:
                return Var(node.dtype, f"({name} == {self.words[name][at]!r})")
            case Call(op="count_bits", args=(value,)):
                counted = Call(node.dtype, "popcount", (self._exact(value, indices),))
                return Cast(node.dtype, node.dtype, counted)
            case Call():
                return self._call(node, indices)
            case Component(reduction=over, position=at):
                return Var(
                    node.dtype, self._fold(over, indices) + f"[{at}]" * (len(over.values) > 1)
                )
            case Ranked(order=Component(_, over, at), rank=rank):
                member = f"[{self.integer(rank, indices)}]" + f"[{at}]" * (len(over.values) > 1)
                return Var(node.dtype, self._fold(over, indices) + member)
        return node

    def _call(self, node: Call, indices: Indices) -> Expr:
        if node.op == "mul" and node.dtype.is_float and node.args[0] is node.args[1]:
            return Call(
                node.dtype, "pow", (self._exact(node.args[0], indices), Const(DType.INT64, 2))
            )
        values = node.args[node.op == "select" :]
        typed = [x for x in values if not (isinstance(x, Const) or _is_converted(x))]
        row = OPERATIONS.get(node.op)
        converts = node.op == "div" or bool(row and row.typing is Typing.FLOATING)
        is_mixed = converts or any(not _is_converted(x) for x in values)

        def operand(value: Expr) -> Expr:
            if isinstance(value, Const) and typed:
                is_whole = value.dtype.is_float and value.value in range(-99, 100)
                is_bare = is_whole and repr(value.value) != "-0.0" and typed[0].dtype.is_float
                return Const(DType.INT64, int(value.value)) if is_bare else value
            is_bare = is_mixed if _is_converted(value) else node.dtype is DType.BOOL
            return (self._plain if is_bare or not row else self._exact)(value, indices)

        return node.with_operands(tuple(map(operand, node.args)))

    def _fold(self, over: Reduction, indices: Indices) -> str:
        name, clauses = over.reducer.name, []
        for axis in over.axes:
            # An extremum over a bare size requires that size to be at least 1.
            may_be_size = name not in EXTREMA or self.space.proves(call("gt", axis.stop, 0))
            span, indices = self.range(axis, indices, may_be_size), self.entered(indices, [axis])
            clauses.append(f"for {indices[axis.var]} in {span}")
        if over.when is not TRUE:
            is_choice = isinstance(over.when, Call) and over.when.op == "select"
            clauses.append(
                ("if ({})" if is_choice else "if {}").format(self.text(over.when, indices))
            )
        values = ", ".join(self.text(x, indices) for x in over.values)
        body = " ".join([f"({values})" if len(over.values) > 1 else values, *clauses])
        if not over.reducer.sorts:
            return f"{name}({body})"
        function = "argsort" if len(over.values) > 1 else "sorted"
        return (
            f"{function}(({body}), reverse=True)" if name == DESCENDING else f"{function}({body})"
        )


def _is_converted(node: Expr) -> bool:
    """True of an integer that is made a float, which the formula does by itself beside one."""
    return isinstance(node, Cast) and node.to is DType.FLOAT64 and not node.value.dtype.is_float


def _uncast(node: Expr) -> Expr:
    is_widened = (
        isinstance(node, Cast) and node.to is DType.INT64 and node.value.dtype is DType.INT32
    )
    return node.operands[0] if is_widened else node


def _worth_naming(roots: list[Expr]) -> set[Expr]:
    nodes = list(walk(roots))
    uses = Counter(roots) + Counter(x for node in nodes for x in dict.fromkeys(node.operands))
    sizes, shared = dict[Expr, int](), set[Expr]()
    for node in nodes:
        parts = (x for x in node.operands if x.operands or not isinstance(node, Read))
        sizes[node] = 1 + sum(sizes[x] for x in parts)
        if isinstance(node, Call) and uses[node] > 1 and sizes[node] >= _LONG:
            shared.add(node)
            sizes[node] = 2
    return shared
