"""What a region computes, node by node, in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np

from npugen.graph.errors import Misapplied, Miss, Unsupported
from npugen.graph.match import Region
from npugen.graph.model import Node
from npugen.graph.nodes.functions import FUNCTIONS
from npugen.graph.nodes.pointwise import LARGEST, cast, elementwise, through
from npugen.graph.nodes.sizes import static_value
from npugen.graph.nodes.symbolic import Tensor, walk
from npugen.graph.nodes.table import NodeTable
from npugen.graph.steering import BRANCHING, CLAMPS, Branch, Rule, Steering
from npugen.graph.values import holds_floats, plain
from npugen.ir.expr import Call, Var
from npugen.ir.grid import Grid
from npugen.ir.numerics import Array
from npugen.runtime.dtypes import DType

Disturb = Callable[[Array], Array]

_ROUNDING = ("add", "sub", "mul", "truediv", "pow")


def is_exact_cast(to: DType, stored: Iterable[DType]) -> bool:
    """A cast to a float is taken as exact unless it loses more than the stored tensors do."""
    return any(own.is_float and (to is own or to.itemsize > own.itemsize) for own in stored)


class ExactRegion:
    """`stored` has the dtypes of the tensors that go in and come out.

    `largest` gives the largest finite value of a node's type, by default that of the widest of
    those. `narrow` has the tensors to round, with their types. A run notes each branch in
    `branches`, with the fewest elements that it has decided, and in `size_bounds` the constants
    that sizes are compared with.
    """

    def __init__(
        self,
        table: NodeTable,
        region: Region,
        stored: Iterable[DType],
        largest: Callable[[Node], float] | None = None,
        narrow: Mapping[str, DType] | None = None,
    ) -> None:
        self._table, self._region, self._stored = table, region, list(stored)
        widest = max((LARGEST[own] for own in self._stored if own.is_float), default=math.inf)
        self._largest = largest or (lambda node: widest)
        self._narrow = narrow or {}
        # A short decimal in the graph then equals that decimal in a formula, to the last bit.
        self._constants = {
            name: np.reshape(plain(value), value.shape) if _is_scalar_like(value) else _wide(value)
            for name, value in region.constants.items()
        }
        self._data = set(filter(None, region.inputs))
        for node in region.nodes:
            entry = table.get(node.type)
            if not (entry and entry.shape_only) and not self._data.isdisjoint(node.inputs):
                self._data.update(filter(None, node.outputs))
        self.branches: dict[Branch, int] = {}
        self.size_bounds: set[float] = set()

    def run(
        self,
        feed: Mapping[str, Array],
        steering: Steering | None = None,
        disturb: Disturb | None = None,
    ) -> list[Array]:
        """`disturb`, if given, is applied to each float that arithmetic rounds."""
        values = self._constants | {name: _wide(array) for name, array in feed.items()}
        for node in self._region.nodes:
            if not values.keys() >= {*filter(None, node.inputs)}:
                raise Miss("its nodes form a cycle")
            inputs = [values[name] if name else None for name in node.inputs]
            functions = self._functions(node, values, steering or {}, disturb)
            try:
                results = self._table.apply(node, inputs, functions)
            except Misapplied as fault:
                raise Miss(
                    f"its {node.type} fails at sizes that suit the operator: {fault}"
                ) from None
            except Unsupported as fault:
                raise Unsupported(f"{node.type}, as {fault}") from None
            if disturb and self._table.is_contraction(node):
                results = [disturb(x) if holds_floats(x) else x for x in results]
            for name, result in zip(node.outputs, results, strict=False):
                to = self._narrow.get(name)
                values.setdefault(name, _wide(cast(result, to)) if to else result)
        return [values[name] for name in self._region.outputs]

    def _functions(
        self, node: Node, values: Mapping[str, Array], steering: Steering, disturb: Disturb | None
    ) -> dict[str, Any]:
        """The table's functions, with the node's branches noted and steered."""
        places = count()

        def rounded(x: Any) -> Any:
            return disturb(x) if disturb and isinstance(x, np.ndarray) and holds_floats(x) else x

        def apply(op: str, *operands: Any) -> Any:
            if op == "isnan" or (op == "ne" and operands[0] is operands[1]):
                self._note(node, next(places), "ne", (operands[0], math.nan), values)
            elif op in BRANCHING:
                branch = self._note(node, next(places), op, operands, values)
                if branch and branch in steering:
                    return _steered(steering[branch], op, *operands)
            result = elementwise(op, *operands)
            return rounded(result) if op in _ROUNDING else result

        def exact_cast(x: Any, to: Any) -> Any:
            if to is DType.BOOL:
                return apply("ne", x, 0)
            if not isinstance(to, DType) or not to.is_float:
                return cast(x, to)
            return np.asarray(x if is_exact_cast(to, self._stored) else cast(x, to), np.float64)

        return {
            **FUNCTIONS,
            **through(apply),
            "cast": exact_cast,
            "sum": lambda x, *rest: FUNCTIONS["sum"](rounded(x), *rest),
            "prefix": lambda op, x, *rest: FUNCTIONS["prefix"](op, rounded(x), *rest),
            "largest": lambda x: self._largest(node),
        }

    def _note(
        self, node: Node, place: int, op: str, operands: Any, values: Mapping[str, Array]
    ) -> Branch | None:
        """The branch, if the inputs' values decide it."""
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        if not arrays or any(x.dtype == bool for x in arrays):
            return None
        if self._data.isdisjoint(node.outputs):
            constants = (self._constants[name] for name in node.inputs if name in self._constants)
            self.size_bounds.update(x.item() for x in constants if x.size == 1)
            return None
        fixed = {id(values[name]) for name in node.inputs if name and name not in self._data}
        numbers = [x for x in operands if id(x) in fixed or not isinstance(x, np.ndarray)]
        if len(numbers) == len(operands):
            return None
        bound = next((np.asarray(x).item() for x in numbers if np.size(x) == 1), None)
        branch = Branch((node, place), op, bound, f"its {node.type}")
        size = np.broadcast(*operands).size
        self.branches[branch] = min(size, self.branches.get(branch, size))
        return branch


def _steered(rule: Rule, op: str, a: Any, b: Any) -> Array:
    dtype = DType(np.result_type(a, b).name)
    variables = {Var(dtype, name): np.asarray(x, dtype.numpy) for name, x in (("a", a), ("b", b))}
    branch = Call(dtype if op in CLAMPS else DType.BOOL, op, tuple(variables))
    return np.broadcast_to(Grid(variables).value(rule(branch)), np.broadcast(a, b).shape)


def _is_scalar_like(array: Array) -> bool:
    return holds_floats(array) and 0 < array.size <= 64


def _wide(array: Array) -> Array:
    return np.asarray(array, np.float64 if holds_floats(array) else None)


def recorded(table: NodeTable, region: Region, inputs: Mapping[str, Tensor]) -> list[Tensor]:
    """The symbolic tensors that the nodes make of these."""
    values: dict[str, Any] = {"": None, **region.constants, **inputs}
    for node in region.nodes:
        results = table.apply(node, [values[tensor] for tensor in node.inputs])
        values = dict(zip(node.outputs, results, strict=False)) | values
    return list(walk([x for x in values.values() if isinstance(x, Tensor)]))


def work(tensors: Iterable[Tensor]) -> int:
    """The elements of the largest step, which for a contraction are all its products."""
    return max((math.prod(static_value(n) or 1 for n in x.shape) for x in tensors), default=0)
