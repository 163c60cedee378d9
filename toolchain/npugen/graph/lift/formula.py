"""Writes recorded tensors as a formula."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, count

from npugen.graph.lift import names
from npugen.graph.lift.record import BATCH
from npugen.graph.lift.rounding import is_weak
from npugen.graph.lift.stages import choose_stages, gives_pair, in_loop, long_axes
from npugen.graph.lift.text import shape_texts, statement
from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Size, Sum, Symbol
from npugen.graph.nodes.symbolic import (
    Concat,
    Final,
    Gather,
    Guard,
    Index,
    Iota,
    Loop,
    Map,
    Number,
    Prefix,
    Ranking,
    Reduce,
    Scatter,
    State,
    Stretched,
    Tensor,
    Turn,
    View,
    broadcast_index,
    broadcast_shapes,
)

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    **{"pow": "**", "and": "and", "or": "or"},
    **{"bitand": "&", "bitor": "|", "bitxor": "^", "shl": "<<", "shr": ">>"},
}
_FORMS = {
    **{name: f"({{0}} {sign} {{1}})" for name, sign in _INFIX.items()},
    **{"neg": "(-{0})", "not": "(not {0})", "invert": "(~{0})", "where": "({1} if {0} else {2})"},
}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "sqrt")
# An axis up to this long that is pieced together is written one position at a time.
_MOST_POSITIONS = 6


def _core(tensor: Tensor) -> Tensor:
    while isinstance(tensor, View):
        tensor = tensor.operands[0]
    return tensor


class FormulaWriter:
    """`named` has the inputs, the outputs and the numbers that are attributes.

    `name_stage` names the others. Once written, `locals` has the shapes that cannot be inferred.
    """

    def __init__(self, named: Mapping[Tensor, str], name_stage: Callable[[Tensor], str]) -> None:
        self._named, self._name_stage = dict(named), name_stage
        self._stored = set(named)
        self._letters: dict[str, str] = {BATCH: BATCH}
        self._addressed: defaultdict[Size, set[str]] = defaultdict(set)
        self._pieced: list[Size] = []
        self._depth = 0
        self.locals: dict[str, list[str | int]] = {}

    def write(self, outputs: Sequence[Tensor]) -> str:
        stages = choose_stages(outputs)
        for stage in stages:
            if stage not in self._named:
                self._named[stage] = self._name_stage(stage)
        bodies = {loop: in_loop(loop) for loop in stages if isinstance(loop, Loop)}
        lines: list[str] = []
        for stage in stages:
            if isinstance(stage, Loop):
                lines += self._loop(stage, [each for each in stages if each in bodies[stage]])
            elif not any(stage in body for body in bodies.values()):
                lines += self._assignments(stage)
        return "".join(f"{line}\n" for line in lines)

    def _loop(self, loop: Loop, body: Sequence[Tensor]) -> Iterator[str]:
        lines = [line for stage in body for line in self._assignments(stage)]
        index = self._new_index(loop.shape[1:])
        target = self._subscripted(loop, (sizes.variable(names.TURN), *index))
        lines.append(statement(target, "=", self._element(loop.operands[0], index)))
        for state, following in loop.carried:
            index = self._new_index(state.shape)
            value = self._element(following, index)
            lines.append(statement(self._subscripted(state, index), "=", value))
        self._declare(loop)
        turns = f"range({loop.shape[0]})"
        yield f"for {names.TURN} in {f'reversed({turns})' if loop.is_reversed else turns}:"
        yield from (textwrap.indent(line, "    ") for line in lines)

    def _update(self, scatter: Scatter) -> str:
        shape = broadcast_shapes(*(x.shape for x in scatter.operands[1:]))
        index = self._new_index(shape)
        values, *at = scatter.operands[1:]
        target = self._subscripted(scatter, self._subscripts(at, index, shape))
        value = self._element(values, broadcast_index(index, shape, values))
        if scatter.function in ("min", "max"):
            return statement(target, "=", f"{scatter.function}({target}, {value})")
        return statement(target, f"{_INFIX.get(scatter.function or '', '')}=", value)

    def _declare(self, stage: Tensor) -> None:
        if stage not in self._stored:
            self.locals[self._named[stage]] = shape_texts([n for n in stage.shape if n != 1])

    def _axes(self, tensor: Tensor) -> Sequence[int]:
        """An intermediate has no axes of size 1."""
        return range(tensor.ndim) if tensor in self._stored else long_axes(tensor)

    def _assignments(self, stage: Tensor) -> Iterator[str]:
        index = self._new_index(stage.shape)
        self._addressed.clear()
        self._pieced.clear()
        line = self._assignment(stage, index)
        pairs = [(i, size) for i, size in zip(index, stage.shape, strict=True) if i != 0]
        short = [(i, n) for i, n in pairs if isinstance(n, int) and n <= _MOST_POSITIONS]
        pieced = next(((i, n) for i, n in short if i in self._pieced), None)
        # A subscript for an axis of size 1 is addressed too, and then left out.
        written = re.findall(r"(?<=[\[ ])[\w.]+(?=[,\]])", line.partition("=")[2])
        is_inferred = all(self._addressed[i] == {str(n)} and str(i) in written for i, n in pairs)
        if pieced or not is_inferred:
            self._declare(stage)
        if pieced is None:
            yield line
        else:
            for place in range(pieced[1]):
                yield self._assignment(stage, tuple(place if i == pieced[0] else i for i in index))
        if isinstance(stage, Scatter):
            yield self._update(stage)

    def _new_index(self, shape: Sequence[Size]) -> Index:
        """An axis keeps its letter from stage to stage."""
        used: list[str] = []
        for size in shape:
            letter = "" if size == 1 else self._letters.get(str(size))
            if letter is None or (letter and letter in used):
                spare = chain(names.INDICES, (f"i{n}_" for n in count()))
                letter = next(
                    each for each in spare if each not in (*used, *self._letters.values())
                )
                self._letters.setdefault(str(size), letter)
            used.append(letter)
        return tuple(sizes.variable(letter) if letter else 0 for letter in used)

    def _assignment(self, stage: Tensor, index: Index) -> str:
        target = self._subscripted(stage, index) + ", _" * gives_pair(stage)
        return statement(target, "=", self._definition(stage, index))

    def _subscripted(self, tensor: Tensor, index: Index) -> str:
        subscripts = ", ".join(str(sizes.resolve(index[axis])) for axis in self._axes(tensor))
        return f"{self._named[tensor]}[{subscripts}]" if subscripts else self._named[tensor]

    def _element(self, tensor: Tensor, index: Index) -> str:
        if tensor not in self._named:
            return self._definition(tensor, index)
        if isinstance(tensor, Number):
            return self._named[tensor]
        for i, size in zip(index, tensor.shape, strict=True):
            self._addressed[i].add(str(size))
        return self._read(tensor, index)

    def _read(self, tensor: Tensor, index: Index) -> str:
        """Along the last axis a choice between two reads is twice as fast as one of subscripts."""
        for axis in long_axes(tensor)[-1:]:
            for symbol in sizes.symbols(index[axis]):
                if isinstance(symbol, Stretched):
                    ats = [sizes.substitute(index[axis], symbol, at) for at in (symbol.at, 0)]
                    along, first = (
                        self._read(tensor, (*index[:axis], at, *index[axis + 1 :])) for at in ats
                    )
                    return f"({along} if {symbol.size} > 1 else {first})"
        return self._subscripted(tensor, index)

    def _definition(self, tensor: Tensor, index: Index) -> str:
        match tensor:
            case Number(value=value):
                return f"({sizes.resolve(value) if isinstance(value, Sum) else value})"
            case View(operands=[source]):
                return self._element(source, tensor.locate(index))
            case Map():
                return self._map(tensor, index)
            case Reduce():
                return self._reduction(tensor, index)
            case Concat():
                return self._choice(tensor, index)
            case Iota():
                return f"({sizes.resolve(index[0])})"
            case Turn():
                return names.TURN
            case Gather(operands=[source, *at]):
                return self._element(source, self._subscripts(at, index, tensor.shape))
            case (
                Scatter(operands=[first, *_]) | State(operands=[first]) | Final(operands=[_, first])
            ):
                return self._element(first, index)
            case Prefix() | Ranking():
                return self._along_axis(tensor, index)
        raise AssertionError(f"{type(tensor).__name__} has no definition")

    def _subscripts(self, at: Sequence[Tensor], index: Index, shape: Sequence[Size]) -> Index:
        return tuple(self._subscript(x, broadcast_index(index, shape, x)) for x in at)

    def _subscript(self, tensor: Tensor, index: Index) -> Size:
        """A plain index stays one, since the extents of a stage are inferred from those."""
        while isinstance(tensor, View) and tensor not in self._named:
            index, tensor = tensor.locate(index), tensor.operands[0]
        if isinstance(tensor, Number) and type(tensor.value) is int:
            return tensor.value
        return (
            index[0] if isinstance(tensor, Iota) else sizes.variable(self._element(tensor, index))
        )

    def _along_axis(self, tensor: Prefix | Ranking, index: Index) -> str:
        (source,), axis, letter = tensor.operands, tensor.axis, names.REDUCTION_INDICES[0]
        at, size = index[axis], source.shape[axis]
        value = self._element(source, (*index[:axis], sizes.variable(letter), *index[axis + 1 :]))
        if isinstance(tensor, Ranking):
            order = ", reverse=True" * tensor.is_descending
            return f"argsort((({letter}, {value}) for {letter} in range({size})){order})[{at}]"
        if tensor.is_reversed:
            bounds = f"{at + tensor.is_exclusive}, {size}"
        else:
            bounds = str(at + (not tensor.is_exclusive))
        return f"{tensor.reducer}({value} for {letter} in range({bounds}))"

    def _map(self, tensor: Map, index: Index) -> str:
        parts = [self._element(x, broadcast_index(index, tensor.shape, x)) for x in tensor.operands]
        beside_floats = any(
            x.dtype and x.dtype.is_float and not isinstance(_core(x), Number)
            for x in tensor.operands
        )
        if beside_floats:
            parts = [re.sub(r"^\((-?[1-9]\d{0,5}|0)\.0\)$", r"(\1)", part) for part in parts]
        if tensor.dtype and tensor.function in _ARITHMETIC and all(map(is_weak, tensor.operands)):
            parts[0] = f"{tensor.dtype}({parts[0]})"
        if tensor.function == "mul" and "(1)" in parts:
            return parts[parts[0] == "(1)"]
        if tensor.function in _FORMS:
            return _FORMS[tensor.function].format(*parts)
        return f"{tensor.function}({', '.join(parts)})"

    def _reduction(self, tensor: Reduce, index: Index) -> str:
        source, inner, clauses, depth = tensor.operands[0], list(index), "", self._depth
        for axis in [k for k in tensor.axes if source.shape[k] != 1] or tensor.axes[:1]:
            letters = names.REDUCTION_INDICES
            letter = letters[self._depth] if self._depth < len(letters) else f"k{self._depth}_"
            inner[axis], size = sizes.variable(letter), source.shape[axis]
            clauses += f" for {letter} in {_axis_text(size, tensor.reducer)}"
            self._depth += 1
        if isinstance(source, Guard) and source.function == "if":
            reads = (
                self._element(x, broadcast_index(tuple(inner), source.shape, x))
                for x in source.operands
            )
            test, value = reads
            clauses += f" if {test}"
        else:
            value = self._element(source, tuple(inner))
        self._depth = depth
        if gives_pair(tensor):
            value = f"({inner[tensor.axes[0]]}, {value})"
        return f"{tensor.reducer}({value}{clauses})"

    def _choice(self, tensor: Concat, index: Index) -> str:
        axis, at = tensor.axis, index[tensor.axis]
        self._pieced.append(at)
        lengths = [part.shape[axis] for part in tensor.operands]
        options = []
        for part, start in zip(tensor.operands, accumulate(lengths, initial=0), strict=False):
            end = sizes.resolve(start + part.shape[axis])
            beyond = sizes.resolve(at - end)
            if part.shape[axis] == 0 or (isinstance(beyond, int) and beyond >= 0):
                continue
            own = 0 if part.shape[axis] == 1 else at - start
            value = self._element(part, (*index[:axis], own, *index[axis + 1 :]))
            options.append((value, f"{sizes.resolve(at)} < {end}"))
            if isinstance(beyond, int):
                break
        *guarded, (otherwise, _) = options or [("0", "")]
        return f"({''.join(f'{value} if {test} else ' for value, test in guarded)}{otherwise})"


def _axis_text(size: Size, reducer: str) -> str:
    """An extremum over a size of 0 raises, where one over an empty range gives the identity."""
    if reducer not in ("sum", "prod") and not sizes.static_value(size):
        return f"range(0, {size})"
    return str(size) if str(size).isidentifier() else f"range({size})"


def name_sizes(inputs: Sequence[Tensor]) -> None:
    """Names the free symbols, starting with those of the input that has the most."""
    ranked = sorted(inputs, key=lambda tensor: -len(long_axes(tensor)))
    found: dict[Symbol, None] = {
        symbol: None for tensor in ranked for size in tensor.shape for symbol in sizes.symbols(size)
    }
    letters = chain(names.SIZES, (f"N{n}" for n in count(1)))
    for symbol in found:
        if symbol.name != BATCH:
            symbol.name = next(letters)
