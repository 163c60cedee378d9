import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.runtime.signature import Packed

HOST_ADDRESS: int
MAX_THREADS: int

def cpu_runs(target: str) -> bool: ...
def usable_cores(root: str | os.PathLike[str] = "") -> int: ...
def cache_limit(root: str | os.PathLike[str] = "") -> int: ...
def get_threads() -> int: ...
def set_threads(count: int) -> None: ...
def as_array(value: object, what: str) -> NDArray[Any]: ...

class Labelled:
    def __init__(self, data: NDArray[Any], format: Format, shape: tuple[int, ...]) -> None: ...
    @property
    def data(self) -> NDArray[Any]: ...
    @property
    def format(self) -> Format: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class Literal:
    value: Any
    def __init__(self, value: object, number_type: type) -> None: ...

class Plan:
    def __init__(
        self,
        packed: Packed,
        kernel: int,
        dtypes: tuple[np.dtype[Any], ...],
        formats: tuple[Format, ...],
        laid_out: tuple[bool, ...],
        tensor_type: type[Labelled],
    ) -> None: ...

class Dispatcher:
    def __init__(
        self, name: str, inputs: tuple[str, ...], outputs: tuple[str, ...], attrs: tuple[str, ...]
    ) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _classify(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[tuple[DType | type, Format] | None]: ...
