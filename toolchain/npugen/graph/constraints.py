"""What an operator asks of sizes that the graph leaves open, beyond what the nodes asked.

Each open axis is tried empty, at 1 and at other sizes, alone and with the axes that the operator
ties to it. A constraint is new if the nodes run at sizes that the operator refuses.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied, Miss, Unsupported
from npugen.graph.exact import ExactRegion, recorded, work
from npugen.graph.exact_formula import ExactFormula
from npugen.graph.fit import Fit, Shapes
from npugen.graph.inference import Inference
from npugen.graph.match import Region
from npugen.graph.nodes.symbolic import Input
from npugen.graph.passes import Pass
from npugen.ir.expr import Const, Expr, Kind, Var, substitute
from npugen.ir.interface import binding
from npugen.ir.printer import format_expr
from npugen.ir.program import Role
from npugen.spec import Column

# One of the operator's inputs, and an axis of it or else the whole.
Port = tuple[str, int | None]
# Larger steps than this are tried by their shapes alone.
_MOST_ELEMENTS = 1 << 18
_EQUAL = "{0} == {1}"


@dataclass(frozen=True)
class Constraint:
    """`text` has `{0}`, `{1}` and so on where the ports stand.

    With `stretches`, the operator takes a call that breaks it, and gives an output a larger shape.
    """

    text: str
    ports: tuple[Port, ...]
    stretches: bool = False

    def worded(self, inference: Inference, tensors: Mapping[str, str]) -> str:
        """In the model's own names. It is empty if the model calls the two equal sizes the same."""
        names, words = [], []
        for port, axis in self.ports:
            tensor = tensors[port]
            name = (
                "" if axis is None else "".join(inference.graph.axis_names(tensor)[axis : axis + 1])
            )
            where = f"'{tensor}'" if axis is None else f"axis {axis} of '{tensor}'"
            names.append(name)
            words.append(f"{name} ({where})" if name else where)
        is_equality = self.text == _EQUAL
        is_declared = is_equality and (words[0] == words[1] or names[0] == names[1] != "")
        is_known = is_declared or self._follows(inference, tensors)
        return "" if is_known else self.text.format(*words)

    def _follows(self, inference: Inference, tensors: Mapping[str, str]) -> bool:
        """Whether the rest of the graph asks for it too, as far as that has been worked out."""
        if not inference.has_sizes:
            return False
        shapes = ((inference.sizes.of(tensors[port]), axis) for port, axis in self.ports)
        known = [shape[axis] for shape, axis in shapes if shape and axis is not None]
        if self.text == _EQUAL:
            return len(known) == 2 and known[0] == known[1]
        return [self.text] == [f"{{0}} == {size}" for size in known]


class _Stretched(ValueError):
    """An output has the right elements, repeated along an axis that the nodes left at 1."""


def new_constraints(
    inference: Inference, fusing: Pass, region: Region, column: Column, attrs: Mapping[str, Any]
) -> list[Constraint]:
    """Raises a `Miss` if both run at some of these sizes, and give other results."""
    return list(dict.fromkeys(_Search(inference, fusing, region, column, attrs).constraints()))


class _Search:
    def __init__(
        self,
        inference: Inference,
        fusing: Pass,
        region: Region,
        column: Column,
        attrs: Mapping[str, Any],
    ) -> None:
        self._table, self._region, self._column, self._attrs = (
            inference.table,
            region,
            column,
            attrs,
        )
        self._operator, self._program = fusing.operator, fusing.reference(column)
        pairs = zip(self._operator.inputs, region.inputs, strict=True)
        self._tensors = {name: tensor for name, tensor in pairs if tensor}
        self._types = {name: inference.type(tensor) for name, tensor in self._tensors.items()}
        self._fit = Fit(self._operator, self._program, self._types, attrs)
        self._formula = ExactFormula(fusing, column, self._tensors, attrs)
        self._usual = self._fit.shapes(0)
        # The operator's size for each axis. Those of `...` are numbered from the last.
        self._sizes: dict[tuple[str, int], Expr | int] = {}
        for name, shape in self._usual.items():
            tensor = self._program.tensors[name]
            sizes = [*tensor.shape[tensor.is_batched :][::-1], *range(len(shape))]
            self._sizes |= {(name, k): sizes[len(shape) - 1 - k] for k in range(len(shape))}

    def constraints(self) -> Iterator[Constraint]:
        tied: defaultdict[Expr | int, list[tuple[str, int]]] = defaultdict(list)
        for axis in filter(self._is_open, self._sizes):
            tied[self._sizes[axis]].append(axis)
        for axes in tied.values():
            name, k = axes[0]
            usual = self._usual[name][k]
            for group in [[axis] for axis in axes] + [axes] * (len(axes) > 1):
                for size in sorted({0, 1, 2, usual + 1} - {usual}):
                    if fault := self._refusal(self._resized(group, size)):
                        found = self._explain(fault, group[0], size)
                        yield replace(found, stretches=isinstance(fault, _Stretched))
        for name, shape in self._usual.items():
            others = ((1, *shape), shape[1:]) if self._types[name].shape is None else ()
            faults = [self._refusal(self._usual | {name: other}) for other in others]
            refused = [bool(fault) and not isinstance(fault, _Stretched) for fault in faults]
            if any(refused):
                limit = "" if all(refused) else " or less" if refused[0] else " or more"
                rank = len(self._program.tensors[name].shape) - self._operator.inputs[name].batched
                yield Constraint(f"{{0}} has rank {rank}{limit}", ((name, None),))

    def _is_open(self, axis: tuple[str, int]) -> bool:
        declared = self._types[axis[0]].shape
        return declared is None or declared[axis[1]] is None

    def _resized(self, axes: list[tuple[str, int]], size: int) -> Shapes:
        return {
            name: tuple(size if (name, k) in axes else usual for k, usual in enumerate(shape))
            for name, shape in self._usual.items()
        }

    def _refusal(self, shapes: Shapes) -> Exception | None:
        """What the operator raises at these shapes, if the nodes run."""
        try:
            if (steps := self._work(shapes)) is not None:
                self._fit.output_shapes(shapes)
                if max(steps, *map(math.prod, shapes.values())) <= _MOST_ELEMENTS:
                    self._compare(shapes)
        except (ValueError, IndexError) as fault:
            return fault
        return None

    def _work(self, shapes: Shapes) -> int | None:
        """None if the nodes fail. Those that npugen cannot evaluate may run at any sizes."""
        inputs: dict[str, Input] = {}
        for name, tensor in self._tensors.items():
            given = inputs.setdefault(tensor, Input(shapes[name], self._column.dtypes[name]))
            if given.shape != shapes[name]:
                return None
        try:
            return work(recorded(self._table, self._region, inputs))
        except Unsupported as fault:
            return None if isinstance(fault, Misapplied) else 0

    def _compare(self, shapes: Shapes) -> None:
        random, dtypes, feed = np.random.default_rng(0), self._column.dtypes, {}
        for name, tensor in self._tensors.items():
            values = random.uniform(0.5, 1.5, shapes[name])
            if self._operator.inputs[name].sample.range or not dtypes[name].is_float:
                values = np.zeros(shapes[name])
            feed[tensor] = np.asarray(values, self._program.tensors[name].dtype.numpy)
        try:
            theirs = ExactRegion(self._table, self._region, dtypes.values()).run(feed)
        except (Miss, Unsupported):
            return
        ours = self._formula.run({name: feed[tensor] for name, tensor in self._tensors.items()})
        is_empty = any(0 in shape for shape in shapes.values())
        for name, found, wanted in zip(self._operator.outputs, ours, theirs, strict=True):
            if found.shape != wanted.shape and _stretches(wanted.shape, found.shape):
                raise _Stretched(name)
            if not _agrees(found, wanted, is_empty):
                sizes = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
                raise Miss(
                    f"it does not compute {self._operator.name}: "
                    f"`{name}` differs at sizes that the graph allows ({sizes})"
                )

    def _explain(self, fault: Exception, axis: tuple[str, int], size: int) -> Constraint:
        for requirement in self._program.requires:
            if requirement.message == str(fault):
                return self._restated(requirement.condition)
        if isinstance(fault, IndexError):
            return Constraint(f"{{0}} != {size}, or a read is out of range", (axis,))
        own = self._sizes[axis]
        alike = [other for other, its in self._sizes.items() if its == own]
        if isinstance(own, Const) or not all(map(self._is_open, alike)):
            return Constraint(f"{{0}} == {self._usual[axis[0]][axis[1]]}", (axis,))
        if len(alike) > 1:
            return Constraint(_EQUAL, (alike[1] if axis == alike[0] else axis, alike[0]))
        if isinstance(own, int):
            return Constraint(f"{{0}} != {size}", (axis,))
        if (found := binding(own)) is None:
            other = self._restated(own)
            return Constraint(f"{{{len(other.ports)}}} == {other.text}", (*other.ports, axis))
        symbol, scale, offset = found
        if size < offset or size % scale:
            return Constraint(f"{{0}} >= {offset}" if offset else f"{{0}} % {scale} == 0", (axis,))
        outputs = self._program.with_role(Role.OUTPUT)
        computed = [n for y in outputs for n in y.shape if symbol in n.free and n is not symbol]
        if computed and not isinstance(fault, _Stretched):
            other = self._restated(computed[0])
            return Constraint(f"{other.text} >= 0", other.ports)
        return Constraint(f"{{0}} != {size}", (axis,))

    def _restated(self, expr: Expr) -> Constraint:
        """With each attribute's value, and for each symbol an axis that binds it."""
        ports: list[Port] = []
        words = {var: str(self._attrs[var.name]) for var in expr.free if var.kind is Kind.ATTR}
        for axis, size in self._sizes.items():
            found = binding(size) if isinstance(size, Expr) else None
            if found and found[0] in expr.free - words.keys():
                symbol, scale, offset = found
                word = f"{{{len(ports)}}}"
                word = f"({word} {'-' if offset > 0 else '+'} {abs(offset)})" if offset else word
                words[symbol] = word if scale == 1 else f"({word} // {scale})"
                ports.append(axis)
        renamed = {var: Var(var.dtype, word, var.kind) for var, word in words.items()}
        return Constraint(format_expr(substitute(expr, renamed)), tuple(ports))


def _stretches(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, whole) for size, whole in pairs)


def _agrees(found: Any, wanted: Any, is_empty: bool) -> bool:
    """The formats leave the mean of nothing undefined, so there a NaN is no fault."""
    if found.shape != wanted.shape:
        return False
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    close = np.isclose(found, wanted, rtol=0, atol=1e-3 * scale, equal_nan=True)
    return bool((close | (is_empty & np.isnan(found))).all())
