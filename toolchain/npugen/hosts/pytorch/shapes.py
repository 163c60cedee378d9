"""An operator's output shapes over PyTorch's symbolic sizes, for tracing.

Only the ranks are checked here. The kernel's own checks run with the traced program.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from npugen.runtime.dtypes import DType
from npugen.runtime.manifest import Json
from npugen.runtime.signature import Expression, binary_of

# Each works on Python's numbers and on symbolic integers. Others have their name in `operator`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // b if b != 0 else 0,
    "mod": lambda a, b: a % b if b != 0 else 0,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "not": torch.sym_not,
    "div": np.divide,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "isnan": math.isnan,
    "and": operator.and_,
    "or": operator.or_,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


class _DependsOnData(Exception):
    pass


def output_shapes(
    entry: Json, arguments: Mapping[str, Any], unknown: Callable[[], Any]
) -> list[tuple[Any, ...]]:
    """`arguments` has every input and attribute by name, with None for an input left out.

    `unknown` gives a size that depends on a tensor's values.
    """
    signature = binary_of(entry, entry["columns"][0])["signature"]
    codes = {
        name: words.index(arguments[name]) if arguments[name] in words else -1
        for name, words in signature.get("words", {}).items()
    }
    arguments = {**arguments, **codes}
    places = axes_from_the_end(entry, signature["tensors"], arguments)
    sizes = _Sizes({spec["name"]: spec.get("default") for spec in entry["inputs"]}, arguments)
    for name, length in signature["lengths"].items():
        if isinstance(length, str):
            sizes.symbols[length] = len(arguments[name])
    batches = [
        sizes.bind(entry["name"], spec, tensor, places.get(tensor.get("axis"), -1))
        for spec, tensor in zip(entry["inputs"], signature["tensors"], strict=False)
        if arguments[spec["name"]] is not None
    ]
    sizes.bind_broadcast()
    batch = tuple(torch.broadcast_shapes(*batches))
    shapes = []
    for tensor in signature["tensors"][len(entry["inputs"]) :]:
        listed = (sizes.size(axis["size"], unknown) for axis in tensor["axes"])
        shape = (*(batch if tensor["batched"] else ()), *listed)
        shapes.append(_moved(shape, -1, places.get(tensor.get("axis"), -1)))
    return shapes


def axes_from_the_end(
    entry: Json, tensors: list[Json], arguments: Mapping[str, Any]
) -> dict[str, int]:
    """The value of each axis attribute, as a negative number."""
    ranks: dict[str, int] = {}
    for spec, tensor in zip(entry["inputs"], tensors, strict=False):
        if "axis" in tensor and (value := arguments[spec["name"]]) is not None:
            ranks[tensor["axis"]] = max(ranks.get(tensor["axis"], 0), value.dim())
    for name, rank in ranks.items():
        if not -rank <= arguments[name] < rank:
            message = f"'{name}' is {arguments[name]}, for a tensor of {rank} axes"
            raise ValueError(f"{entry['name']}: {message}")
    return {name: arguments[name] % rank - rank for name, rank in ranks.items()}


def _moved(shape: tuple[Any, ...], source: int, target: int) -> tuple[Any, ...]:
    """Both count from the end. A shape with too few axes stays as it is."""
    sizes = list(shape)
    if -len(shape) <= min(source, target):
        sizes.insert(len(shape) + target, sizes.pop(source))
    return tuple(sizes)


class _Sizes:
    def __init__(self, defaults: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
        self.symbols: dict[str, Any] = {}
        self._defaults, self._arguments = defaults, arguments
        self._unknown: dict[str, Any] = {}
        self._broadcast_axes: list[tuple[Any, Json]] = []

    def bind(self, operator_name: str, spec: Json, tensor: Json, place: int) -> tuple[Any, ...]:
        """Bind the symbols of an input, and return its batch axes."""
        value = self._arguments[spec["name"]]
        listed = (len(value),) if isinstance(value, list | tuple) else ()
        shape = _moved(tuple(getattr(value, "shape", listed)), place, -1)
        if spec.get("broadcast"):
            shape = (1,) * (len(tensor["axes"]) - len(shape)) + shape
        spare = len(shape) - len(tensor["axes"])
        if spare < 0 or (spare and not tensor["batched"]):
            message = f"'{spec['name']}' has shape {shape}, but must have shape {spec['shape']}"
            raise ValueError(f"{operator_name}: {message}")
        for size, axis in zip(shape[spare:], tensor["axes"], strict=True):
            if "binds" in axis and spec.get("broadcast"):
                self._broadcast_axes.append((size, axis))
            elif "binds" in axis:
                self._solve(size, axis)
        return shape[:spare]

    def bind_broadcast(self) -> None:
        """Bind the symbols that only broadcast inputs have: by a size other than 1, if any is."""
        left = [pair for pair in self._broadcast_axes if pair[1]["binds"] not in self.symbols]
        for size, axis in sorted(left, key=lambda x: (bool(x[0] == 1), type(x[1]["size"]) is list)):
            self._solve(size, axis)

    def _solve(self, size: Any, axis: Json) -> None:
        self.symbols.setdefault(axis["binds"], (size - axis["offset"]) // axis["scale"])

    def size(self, expression: Expression, unknown: Callable[[], Any]) -> Any:
        try:
            return self._value(expression, ())
        except _DependsOnData:
            if repr(expression) not in self._unknown:
                self._unknown[repr(expression)] = unknown()
            return self._unknown[repr(expression)]

    def _value(self, expression: Expression, indices: tuple[int, ...]) -> Any:
        if not isinstance(expression, list):
            return self.symbols[expression] if isinstance(expression, str) else expression
        op, dtype, *operands = expression
        value = self._apply(op, operands, indices)
        if DType(dtype).is_float:
            return DType(dtype).numpy.type(float(value))
        return int(value) if op == "cast" and not isinstance(value, torch.SymInt) else value

    def _apply(self, op: str, operands: list[Any], indices: tuple[int, ...]) -> Any:
        value = functools.partial(self._value, indices=indices)
        match op, operands:
            case "const", [number]:
                return number
            case "index", [depth]:
                return indices[depth]
            case "cast", [operand]:
                return value(operand)
            case "select", [condition, then, otherwise]:
                return value(then if value(condition) else otherwise)
            case "and", [first, second]:
                return value(first) and value(second)
            case "or", [first, second]:
                return value(first) or value(second)
            case "attr" | "read", [name, *subscripts]:
                return self._read(name, list(map(value, subscripts)))
            case "fold", [combine, identity, start, stop, when, term]:
                scopes = ((*indices, k) for k in range(value(start), value(stop)))
                terms = (self._value(term, at) for at in scopes if self._value(when, at))
                return functools.reduce(_operation(combine), terms, value(identity))
        return _operation(op)(*map(value, operands))

    def _read(self, name: str, subscripts: list[int]) -> Any:
        value = self._arguments[name]
        if isinstance(value, torch.Tensor):
            raise _DependsOnData
        if value is None:
            return self._defaults[name]
        return functools.reduce(operator.getitem, subscripts, value)


def _operation(name: str) -> Callable[..., Any]:
    return _OPERATIONS.get(name) or getattr(operator, name)
