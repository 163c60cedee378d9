"""From a kernel's Cython to its binary."""

from __future__ import annotations

import contextlib
import io
import platform
import sysconfig
import threading
from pathlib import Path

from npugen.build.compiler import Compiler
from npugen.build.errors import BuildError
from npugen.runtime.targets import TARGETS

# Made static, the module's initialiser and all that it needs are dropped before they are compiled.
_WRAPPER = """\
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#undef PyMODINIT_FUNC
#define PyMODINIT_FUNC static __attribute__((unused)) PyObject *
#include "kernel.c"
"""

_cython_lock = threading.Lock()  # Cython keeps its state in globals.


def translate(text: str, folder: Path) -> Path:
    """Write the C of a kernel into an empty folder. Cython is slow only on its first call."""
    from Cython.Compiler.Main import CompilationOptions, compile_single, default_options

    source = folder / "kernel.pyx"
    source.write_text(text, encoding="utf-8")
    options = CompilationOptions(default_options, language_level=3, emit_linenums=False)
    options.compiler_directives = {"emit_code_comments": False}
    with _cython_lock, contextlib.redirect_stderr(io.StringIO()) as messages:
        result = compile_single(str(source), options, "kernel")
    if result.num_errors:
        raise BuildError(f"Cython refused it, which is a fault in npugen:\n{messages.getvalue()}")
    (folder / "binary.c").write_text(_WRAPPER)
    return folder / "binary.c"


def link_kernel(compiler: Compiler, source: Path) -> bytes:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise BuildError(
            f"Python's headers are not in {headers}; install them (on Debian, `python3-dev`)"
        )
    _alias_python_config(headers, source.parent)
    return compiler.link(source, ["npugen_kernel"], [f"-I{headers}", "-I.", "-w"])


def _alias_python_config(headers: Path, folder: Path) -> None:
    """Debian keeps pyconfig.h by machine. Kernels use none of it, so this machine's serves all."""
    own = headers.parent / f"{platform.machine()}-linux-gnu" / headers.name
    for machine in {target.machine for target in TARGETS.values()} if own.is_dir() else ():
        alias = folder / f"{machine}-linux-gnu" / headers.name
        alias.parent.mkdir()
        alias.symlink_to(own)
