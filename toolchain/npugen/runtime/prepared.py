"""An operator with its weights fixed, for which a kernel may keep what it derives from them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from npugen.runtime._native import Literal
from npugen.runtime.tensor import Tensor


class Prepared:
    """It has copies that nothing else can reach, so what a kernel keeps is never out of date."""

    def __init__(
        self,
        origin: Any,
        call: Callable[..., Any],
        fixed: Mapping[str, Any],
        attrs: Collection[str],
    ) -> None:
        self._origin, self._call = origin, call
        self._fixed = {name: _private(value) for name, value in fixed.items()}
        self._closed = frozenset([*fixed, *attrs])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._closed.isdisjoint(kwargs):
            name = min(self._closed.intersection(kwargs))
            raise TypeError(f"{self._origin.__name__}: '{name}' is fixed; pass it to `prepare`")
        return self._call(*args, **kwargs, **self._fixed)

    def __reduce__(self) -> tuple[Any, ...]:
        return _prepare, (self._origin, {name: _private(x) for name, x in self._fixed.items()})

    def __repr__(self) -> str:
        return f"<npugen operator {self._origin.__name__}, prepared with {', '.join(self._fixed)}>"


def _private(value: Any) -> Any:
    if isinstance(value, Tensor):
        return Tensor(value.data.copy(), value.format, value.shape)
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    return copy.deepcopy(value.value if isinstance(value, Literal) else value)


def _prepare(operator: Any, fixed: Mapping[str, Any]) -> Prepared:
    return operator.prepare(**fixed)  # type: ignore[no-any-return]
