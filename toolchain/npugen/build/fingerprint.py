"""Hashes of all that a build's output depends on, beside the C compiler."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

import Cython

from npugen.resources import HEADERS, PACKAGE, TEMPLATES
from npugen.runtime.manifest import digest
from npugen.spec import Operator, Specs, to_data
from npugen.spec.callees import called_specs, reducers_named

# Every other package takes part in compiling.
_CLIENT_PACKAGES = ("cli", "graph", "hosts", "workflows")


def of_spec(operator: Operator, specs: Specs) -> str:
    """Covers the reducers that the operator names, and the operators that it calls."""
    others = (*reducers_named(operator, specs.reducers), *called_specs(operator))
    return digest([to_data(operator), list(map(to_data, others))])


def of_toolchain() -> str:
    """Covers all that turns a spec into Cython and on into C."""
    return digest([_of_python_source(), _of_files(TEMPLATES.rglob("*")), Cython.__version__])


def of_kernel_tools() -> str:
    """Covers all that turns a kernel's Cython into the C compiler's input."""
    headers = [path for path in HEADERS.rglob("*.h") if path.parent.name != "host"]
    return digest(
        [_of_files([*headers, *(PACKAGE / "build").glob("cython*.py")]), Cython.__version__]
    )


def of_host_headers() -> str:
    own = HEADERS / "npugen"
    return _of_files([own / "abi.h", own / "glibc.h", *(own / "host").iterdir()])


@functools.cache
def _of_python_source() -> str:
    """Once a process, since the code that runs is the code that it imported."""
    packages = (path for path in PACKAGE.iterdir() if path.name not in _CLIENT_PACKAGES)
    return _of_files(path for package in packages for path in package.rglob("*.py"))


def _of_files(paths: Iterable[Path]) -> str:
    """The same wherever the files are."""
    files = (path for path in paths if path.is_file())
    return digest(sorted((x.name, hashlib.sha256(x.read_bytes()).hexdigest()) for x in files))
