"""A user's own NumPy or PyTorch function, as the source of expected results."""

from __future__ import annotations

import importlib
import inspect
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from npugen.ir.numerics import Array
from npugen.runtime.errors import NpugenError
from npugen.spec import Operator
from npugen.workflows.samples import Case


@dataclass(frozen=True)
class Oracle:
    """`function` gets the inputs by position, and by keyword the attributes that it names."""

    name: str
    function: Callable[..., Any]

    def takes_attribute(self, name: str) -> bool:
        return any(p.name == name or p.kind is p.VAR_KEYWORD for p in self._parameters())

    def inputs_taken(self, operator: Operator) -> list[str]:
        """Optional inputs at the end are left out where the function has no place for them."""
        names, parameters = list(operator.inputs), self._parameters()
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
            return names
        places = sum(p.kind < p.VAR_POSITIONAL and p.name not in operator.attrs for p in parameters)
        while parameters and len(names) > places and operator.inputs[names[-1]].optional:
            names.pop()
        return names

    def outputs(self, case: Case) -> dict[str, Array]:
        arrays = [_widened(case.inputs[name]) for name in self.inputs_taken(case.operator)]
        attrs = {name: value for name, value in case.attrs.items() if self.takes_attribute(name)}
        result = self._call(arrays, attrs)
        names = list(case.operator.outputs)
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) != len(names):
            raise NpugenError(f"{self.name} gives {len(results)} results for the outputs {names}")
        return {name: self._as_array(each) for name, each in zip(names, results, strict=True)}

    def _parameters(self) -> list[inspect.Parameter]:
        if isinstance(self.function, np.ufunc):
            return []
        try:
            return list(inspect.signature(self.function).parameters.values())
        except (TypeError, ValueError):
            return []

    def _call(self, arrays: list[Array], attrs: dict[str, Any]) -> Any:
        """With arrays, and with tensors if that fails and the function's module uses PyTorch."""
        try:
            with np.errstate(all="ignore"):
                return self.function(*(array.copy() for array in arrays), **attrs)
        except Exception as fault:
            message = f"{self.name} raised {type(fault).__name__}: {fault}"
        if torch := sys.modules.get("torch"):
            try:
                return self.function(*map(torch.tensor, arrays), **attrs)
            except Exception as fault:
                message += f"; and with tensors, {type(fault).__name__}: {fault}"
        raise NpugenError(message)

    def _as_array(self, result: Any) -> Array:
        if hasattr(result, "detach"):
            result = result.detach().cpu()
            result = (result.double() if result.is_floating_point() else result).numpy()
        array = np.asarray(result)
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise NpugenError(f"{self.name} gives a {type(result).__name__}, not an array")
        return array


def _widened(array: Array) -> Array:
    """Kernels compute narrow floats in float32, and NumPy itself has no bfloat16."""
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array


def load_oracle(name: str) -> Oracle:
    """`module:function`, where the module may be in the current folder or the path of a file."""
    where, _, path = name.rpartition(":")
    if not where or not path:
        raise NpugenError(f"{name!r} is not of the form module:function")
    is_file = where.endswith(".py")
    sys.path.insert(0, str(Path(where).resolve().parent if is_file else Path.cwd()))
    try:
        module = (
            SimpleNamespace(**runpy.run_path(where)) if is_file else importlib.import_module(where)
        )
    except Exception as fault:
        raise NpugenError(f"cannot import {where}: {type(fault).__name__}: {fault}") from None
    function: Any = module
    for part in path.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise NpugenError(f"{where} has no function {path!r}")
    return Oracle(name, function)
