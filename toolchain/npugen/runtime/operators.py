"""A callable operator: the rare and slow steps of a call. `_native.Dispatcher` has the others."""

from __future__ import annotations

import functools
import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from npugen.runtime._native import Dispatcher, Literal, Plan, as_array
from npugen.runtime.columns import Given, list_columns, select_column
from npugen.runtime.dtypes import DType
from npugen.runtime.errors import LoadError
from npugen.runtime.folder import BuildFolder
from npugen.runtime.formats import Format
from npugen.runtime.help import docstring, python_signature
from npugen.runtime.manifest import Json
from npugen.runtime.prepared import Prepared
from npugen.runtime.signature import Describer, Packed, binary_of
from npugen.runtime.tensor import Tensor, padded_with_edges
from npugen.runtime.threads import get_num_threads

_OVERLAP_EFFORT = 100_000
_MOST_CONSTANTS = 64


class Operator(Dispatcher):
    def __init__(
        self, folder: BuildFolder, entry: Json, constant: int = 0, lender: int = 0
    ) -> None:
        """`lender` is the address of the `npg_lender` whose threads it prefers."""
        self._folder = folder
        self._constant = constant  # A bit for each input that is the same in every call.
        self._entry = entry
        self._tensors: list[Json] = self._entry["inputs"] + self._entry["outputs"]
        self._plans: dict[int, Plan] = {}
        self.__name__ = self.__qualname__ = name = entry["name"]
        self.__doc__ = docstring(self._entry)
        self.__signature__ = python_signature(self._entry)
        groups = (self._entry[group] for group in ("inputs", "outputs", "attrs"))
        super().__init__(name, *(tuple(item["name"] for item in group) for group in groups))
        self._borrow_threads(lender)

    def binary_for(self, /, *args: Any, **kwargs: Any) -> Path:
        """The shared library that a call with these arguments would run."""
        column = self._entry["columns"][self._select(self._classify(args, kwargs))]
        return self._folder.path / str(self._binary_file(column)["path"])

    def prepare(self, /, **fixed: Any) -> Prepared:
        """This operator with some inputs fixed, and all attributes. Work on those is done once."""
        inputs, attrs = ([x["name"] for x in self._entry[group]] for group in ("inputs", "attrs"))
        if unknown := sorted(fixed.keys() - {*inputs, *attrs}):
            known = ", ".join([*inputs, *attrs])
            raise TypeError(
                f"{self.__name__}: unexpected argument '{unknown[0]}'; it takes {known}"
            )
        given = {name: value for name, value in fixed.items() if value is not None}
        positions = {name: inputs.index(name) for name in given if name in inputs}
        arrays = {
            name: given[name] if isinstance(given[name], Tensor) else self._convert(at, given[name])
            for name, at in positions.items()
        }
        constant = sum(1 << at for at in positions.values() if at < _MOST_CONSTANTS)
        own = Operator(self._folder, self._entry, constant)
        return Prepared(self, own, given | arrays, attrs)

    def __get__(self, instance: object, owner: type | None = None) -> Operator:
        """Like a built-in function it does not bind, and `help()` shows it as one."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (os.fspath(self._folder.path), self.__name__, self._entry["digest"])

    def __copy__(self) -> Operator:
        return self

    def __deepcopy__(self, memo: object) -> Operator:
        return self

    def __repr__(self) -> str:
        return f"<npugen operator {self.__name__}{self.__signature__}>"

    def _binary_file(self, column: Json) -> Json:
        return dict(binary_of(self._entry, column)["files"][self._folder.target])

    def _select(self, kinds: Sequence[tuple[DType | type, Format] | None]) -> int:
        for spec, kind in zip(self._entry["inputs"], kinds, strict=False):
            if kind is None and "default" not in spec:
                raise TypeError(f"{self.__name__}: the input '{spec['name']}' is missing")
        return select_column(self._entry, [kind and Given(*kind) for kind in kinds])

    def _plan(self, kinds: Sequence[tuple[DType | type, Format] | None]) -> Plan:
        index = self._select(kinds)
        if index not in self._plans:
            get_num_threads()  # Settles the default before the first kernel runs.
            column = self._entry["columns"][index]
            tensors = binary_of(self._entry, column)["signature"]["tensors"]
            plan = Plan(
                Packed(Describer(self._entry, column).signature()),
                self._folder.kernel_address(self._binary_file(column)),
                tuple(DType(dtype).numpy for dtype in column["dtypes"]),
                tuple(map(Format, column["formats"])),
                tuple(tensor["format"] != Format.ND for tensor in tensors),
                Tensor,
            )
            if self._constant:
                storing = self._folder.kernel_address(
                    self._binary_file(column), "npugen_kernel_with_store"
                )
                plan.keep_weights(storing, self._constant)
            self._plans[index] = plan
        return self._plans[index]

    def _convert(self, position: int, value: Any) -> NDArray[Any] | Literal:
        """An argument that is neither a plain array nor a `Tensor`."""
        spec, what = self._tensors[position], self._what(position)
        if position >= len(self._entry["inputs"]) and isinstance(value, np.generic):
            raise TypeError(f"{what} must be an array to be written to, not a NumPy scalar")
        if takes_numbers(spec, value):
            return Literal(value, number_type(value, what))
        return as_array(value, what)

    def _announce_write(self, out: Any) -> None:
        """Autograd must learn of it, or it would take the new values for those that it saved."""
        source = getattr(out, "source", None) if isinstance(out, Tensor) else out
        if (torch := sys.modules.get("torch")) and isinstance(source, torch.Tensor):
            torch.autograd.graph.increment_version(source)

    def _what(self, position: int) -> str:
        return f"{self.__name__}: '{self._tensors[position]['name']}'"

    def _refuse_dtype(self, position: int, dtype: np.dtype[Any]) -> NoReturn:
        columns = list_columns(self._entry)
        raise TypeError(f"{self._what(position)} cannot be {dtype}. The columns are:\n{columns}")

    def _cast(self, position: int, literal: Literal, dtype: np.dtype[Any]) -> NDArray[Any]:
        try:
            return np.array(_python_numbers(literal.value), dtype)
        except (OverflowError, ValueError, TypeError):
            message = f"{self._what(position)} is {literal.value}, which is no array of {dtype}"
            raise ValueError(message) from None

    def _shared_shape(self, values: Sequence[Any]) -> tuple[int, ...] | None:
        """The one logical shape of blocked tensors that a kernel sees only as stored."""
        blocked = [
            (spec["name"], value.shape)
            for spec, value in zip(self._tensors, values, strict=False)
            if isinstance(value, Tensor) and value.format.is_blocked
        ]
        for (first, shape), (second, other) in itertools.pairwise(blocked):
            if shape != other:
                raise ValueError(
                    f"{self.__name__}: '{first}' has shape {shape} and '{second}' has shape"
                    f" {other}, but tensors in a blocked format do not broadcast"
                )
        return blocked[0][1] if blocked else None

    def _repad(self, value: Any) -> Any:
        is_blocked = isinstance(value, Tensor) and value.format.is_blocked
        return padded_with_edges(value) if is_blocked else value

    def _refuse_overlap(self, first: int, second: int, a: NDArray[Any], b: NDArray[Any]) -> None:
        try:
            overlap = np.shares_memory(a, b, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            overlap = True
        if overlap:
            names = [self._tensors[k]["name"] for k in (first, second)]
            message = f"{self.__name__}: the outputs '{names[0]}' and '{names[1]}' overlap in `out`"
            raise ValueError(message)


def takes_numbers(spec: Json, value: object) -> bool:
    """Whether the value is Python numbers, for an input that may be passed so."""
    allowed = any(spec.get(key) for key in ("scalar", "scalar_list", "value_depend"))
    return allowed and isinstance(value, int | float | list | tuple | range)


def _python_numbers(value: Any) -> Any:
    """NumPy checks the range only of Python's own numbers."""
    if isinstance(value, list | tuple | range):
        return [_python_numbers(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def number_type(value: Any, what: str) -> type:
    """The widest of bool, int and float in a number or in nested lists of them."""
    order = [bool, int, float]
    if isinstance(value, list | tuple | range):
        return max((number_type(item, what) for item in value), key=order.index, default=bool)
    for kind in order:
        if isinstance(_python_numbers(value), kind):
            return kind
    raise TypeError(f"{what} must hold numbers, not {type(value).__name__}")


@functools.lru_cache(maxsize=256)
def _reopen(path: str, name: str, digest: str) -> Operator:
    folder = BuildFolder(path)
    if folder.manifest["operators"].get(name, {}).get("digest") != digest:
        raise LoadError(f"the operator {name} in {path} has changed since it was pickled")
    return Operator(folder, folder.manifest["operators"][name])
