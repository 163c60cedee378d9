"""Tensor operators written as formulas, compiled to vectorised kernels.

lib = npugen.compile("softmax.yaml")
y = lib.softmax(x)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npugen.hosts.library import Library, load
    from npugen.runtime.errors import LoadError, NpugenError
    from npugen.runtime.tensor import Tensor, from_format, to_format
    from npugen.runtime.threads import get_num_threads, set_num_threads
    from npugen.spec import SpecError
    from npugen.workflows.compiling import compile

__version__ = "0.1.0"

__all__ = [
    "Library",
    "LoadError",
    "NpugenError",
    "SpecError",
    "Tensor",
    "compile",
    "from_format",
    "get_num_threads",
    "load",
    "set_num_threads",
    "to_format",
]

# Imported on first use, so that the command line starts without the runtime.
_MODULES = (
    "runtime.errors",
    "runtime.tensor",
    "runtime.threads",
    "hosts.library",
    "workflows.compiling",
    "spec",
)


def __getattr__(name: str) -> Any:
    for path in _MODULES if name in __all__ else ():
        if name in vars(module := import_module(f"npugen.{path}")):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'npugen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
