"""What a region computes, node by node, in float64."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.graph.errors import Misapplied, Miss, Unsupported
from npugen.graph.match import Region
from npugen.graph.nodes.functions import FUNCTIONS, cast
from npugen.graph.nodes.table import NodeTable
from npugen.graph.values import holds_floats, plain
from npugen.runtime.dtypes import DType


class ExactRegion:
    """`stored` has the dtypes of the tensors that go in and come out."""

    def __init__(self, table: NodeTable, region: Region, stored: Iterable[DType]) -> None:
        self._table, self._region = table, region
        self._stored = [dtype for dtype in stored if dtype.is_float]
        self._functions = {**FUNCTIONS, "cast": self._cast}
        # A short decimal in the graph then equals that decimal in a formula, to the last bit.
        self._constants = {
            name: np.reshape(plain(value), value.shape) if _is_scalar_like(value) else _wide(value)
            for name, value in region.constants.items()
        }

    def run(self, feed: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        values = self._constants | {name: _wide(array) for name, array in feed.items()}
        for node in self._region.nodes:
            if not values.keys() >= {*filter(None, node.inputs)}:
                raise Miss("its nodes form a cycle")
            inputs = [values[name] if name else None for name in node.inputs]
            try:
                results = self._table.apply(node, inputs, self._functions)
            except Misapplied as fault:
                raise Miss(
                    f"its {node.type} fails at sizes that suit the operator: {fault}"
                ) from None
            except Unsupported as fault:
                raise Unsupported(f"{node.type}, as {fault}") from None
            for name, result in zip(node.outputs, results, strict=False):
                values.setdefault(name, result)
        return [values[name] for name in self._region.outputs]

    def _cast(self, x: Any, to: Any) -> Any:
        """A cast is exact unless it loses more than the stored tensors do."""
        if not isinstance(to, DType) or not to.is_float:
            return cast(x, to)
        is_exact = any(to is own or to.itemsize > own.itemsize for own in self._stored)
        return np.asarray(x if is_exact else cast(x, to)).astype(np.float64)


def _is_scalar_like(array: NDArray[Any]) -> bool:
    return holds_floats(array) and 0 < array.size <= 64


def _wide(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float64, copy=False) if holds_floats(array) else array
