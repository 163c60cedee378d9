"""Writes recorded tensors as a formula, with a stage only where a person would make one."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, count

from npugen.graph.lift import names
from npugen.graph.lift.record import BATCH, walk
from npugen.graph.lift.rounding import is_weak
from npugen.graph.nodes import sizes
from npugen.graph.nodes.sizes import Condition, Size, Sum, Symbol
from npugen.graph.nodes.symbolic import (
    Concat,
    Index,
    Map,
    Number,
    Reduce,
    Stretched,
    Take,
    Tensor,
    View,
    broadcast_index,
)

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    **{"pow": "**", "and": "and", "or": "or"},
}
_FORMS = {
    **{name: f"({{0}} {sign} {{1}})" for name, sign in _INFIX.items()},
    **{"neg": "(-{0})", "not": "(not {0})", "where": "({1} if {0} else {2})"},
}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "sqrt")
# An expression with more reads and numbers than this is cut into stages.
_MOST_LEAVES = 6
# An axis up to this long that is pieced together is written one position at a time.
_MOST_POSITIONS = 6
_WIDTH = 96


def shape_texts(shape: Sequence[Size]) -> list[str | int]:
    return [size if isinstance(size, int) else _tidy(str(size)) for size in shape]


def condition_text(condition: Condition) -> str:
    return _tidy(" or ".join(_equality_text(a, b) for a, b in condition))


def _equality_text(a: Size, b: Size) -> str:
    call = sizes.lone_term(a)
    if isinstance(call, sizes.Call) and call.function is sizes.minimum and call.operands[1] == b:
        return f"{call.operands[0]} >= {b}"
    return f"{a} == {b}"


def _tidy(text: str) -> str:
    return ast.unparse(ast.parse(text))


def _core(tensor: Tensor) -> Tensor:
    while isinstance(tensor, View):
        tensor = tensor.operands[0]
    return tensor


def long_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size != 1]


def _gives_pair(tensor: Tensor) -> bool:
    return isinstance(tensor, Reduce) and tensor.reducer in ("argmax", "argmin")


def choose_stages(outputs: Sequence[Tensor]) -> list[Tensor]:
    """What is used twice, a reduction that is spread out again, and parts of what is too long."""
    order = list(walk(outputs))
    stages, uses = set(outputs), Counter[Tensor]()
    for tensor in reversed(order):
        is_seen_through = isinstance(tensor, View) and tensor not in stages
        for operand in tensor.operands:
            uses[operand] += uses[tensor] if is_seen_through else 1
    leaves: dict[Tensor, int] = {}
    reduces: set[Tensor] = set()

    def cut(tensor: Tensor) -> None:
        while isinstance(tensor, View) and tensor not in stages:
            leaves[tensor] = 1
            reduces.discard(tensor)
            tensor = tensor.operands[0]
        if tensor.operands:
            stages.add(tensor)
        leaves[tensor] = 1
        reduces.discard(tensor)

    for tensor in order:
        for operand in tensor.operands:
            is_spread = len(long_axes(tensor)) > len(long_axes(operand))
            if operand in reduces and (is_spread or isinstance(tensor, Reduce | Concat | Take)):
                cut(operand)
        by_size = sorted(tensor.operands, key=leaves.__getitem__)
        while by_size and not isinstance(tensor, Concat | View):
            if sum(leaves[operand] for operand in tensor.operands) <= _MOST_LEAVES:
                break
            cut(by_size.pop())
        leaves[tensor] = sum(leaves[operand] for operand in tensor.operands) or 1
        if isinstance(tensor, Reduce) or not reduces.isdisjoint(tensor.operands):
            reduces.add(tensor)
            leaves[tensor] += isinstance(tensor, Reduce)
        is_shared = uses[tensor] > 1 and not isinstance(tensor, View)
        if tensor in stages or is_shared or _gives_pair(tensor):
            cut(tensor)
    return [tensor for tensor in order if tensor in stages]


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
        lines: list[str] = []
        for stage in choose_stages(outputs):
            if stage not in self._named:
                self._named[stage] = self._name_stage(stage)
            lines += self._assignments(stage)
        return "".join(f"{line}\n" for line in lines)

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
        is_inferred = all(self._addressed[i] == {str(size)} for i, size in pairs)
        if stage not in self._stored and (pieced or not is_inferred):
            self.locals[self._named[stage]] = shape_texts([size for _, size in pairs])
        if pieced is None:
            yield line
            return
        for position in range(pieced[1]):
            yield self._assignment(stage, tuple(position if i == pieced[0] else i for i in index))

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
        target = self._subscripted(stage, index) + ", _" * _gives_pair(stage)
        value = _without_double_brackets(_tidy(self._definition(stage, index)))
        line = f"{target} = {value}"
        return line if len(line) <= _WIDTH else f"{target} = (\n    {value})"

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
            case Take(operands=[source, positions], axis=axis):
                end = axis + positions.ndim
                at = self._element(positions, index[axis:end])
                wrapped = sizes.variable(f"({at} + {source.shape[axis]} if {at} < 0 else {at})")
                return self._element(source, (*index[:axis], wrapped, *index[end:]))
        raise AssertionError(f"{type(tensor).__name__} has no definition")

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
        for axis in tensor.axes:
            letters = names.REDUCTION_INDICES
            letter = letters[self._depth] if self._depth < len(letters) else f"k{self._depth}_"
            inner[axis], size = sizes.variable(letter), source.shape[axis]
            clauses += f" for {letter} in {_axis_text(size, tensor.reducer)}"
            self._depth += 1
        value = self._element(source, tuple(inner))
        self._depth = depth
        if _gives_pair(tensor):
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


def _without_double_brackets(text: str) -> str:
    """Python prints `sum((x for k in N))`."""
    tree = ast.parse(text, mode="eval")
    doubled = [
        offset
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(inner := node.args[0], ast.GeneratorExp)
        for offset in (inner.col_offset, (inner.end_col_offset or 0) - 1)
    ]
    return "".join(character for offset, character in enumerate(text) if offset not in doubled)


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
