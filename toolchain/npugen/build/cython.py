"""From a kernel's Cython to its binary."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import platform
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from npugen.build.compiler import Compiler
from npugen.build.errors import BuildError
from npugen.build.units import in_two_units
from npugen.runtime.targets import TARGETS

_EXPORTS = ["npugen_kernel*"]
# Made static, the module's initialiser and all that it needs are dropped before they are compiled.
_WRAPPER = """\
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#undef PyMODINIT_FUNC
#define PyMODINIT_FUNC static __attribute__((unused)) PyObject *
#include "{module}.c"
"""


class _Translator:
    """Cython in a process of its own, which starts up while this one lowers and then stays warm."""

    _worker: subprocess.Popen[str] | None

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[str]:
        with self._starting:
            if self._worker is None or self._worker.poll() is not None:
                self.stop()
                self._worker = subprocess.Popen(
                    [sys.executable, "-P", Path(__file__).with_name("cython_worker.py")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    text=True,
                    env=os.environ
                    | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))},
                    cwd="/",
                )
            return self._worker

    def translate(self, source: Path) -> None:
        with self._busy:
            worker, answer = self.start(), ""
            assert worker.stdin and worker.stdout
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps(str(source.absolute())), file=worker.stdin, flush=True)
                answer = worker.stdout.readline()
        if not answer:
            raise BuildError(f"Cython ended with status {worker.wait()}")
        if (errors := json.loads(answer)) is not None:
            raise BuildError(f"Cython refused it, which is a fault in npugen:\n{errors}")

    def _forget(self) -> None:
        self._starting, self._busy = threading.Lock(), threading.Lock()
        self._worker = None

    def stop(self) -> None:
        if self._worker:
            with contextlib.suppress(BrokenPipeError), self._worker:
                self._worker.kill()


translator = _Translator()


def compile_kernel(compiler: Compiler, text: str, folder: Path, has_spare_core: bool) -> bytes:
    """The binary of a kernel's Cython. `folder` is an empty one to work in."""
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise BuildError(
            f"Python's headers are not in {headers}; install them (on Debian, `python3-dev`)"
        )
    _alias_python_config(headers, folder)
    flags, binary = [f"-I{headers}", "-I.", "-w"], folder / "binary.c"
    if not (has_spare_core and (units := in_two_units(text))):
        return compiler.link(_as_c(text, "kernel", binary), _EXPORTS, flags)
    with ThreadPoolExecutor(1) as beside:
        tasks = beside.submit(compiler.compile, _as_c(units[0], "tasks", folder / "part.c"), flags)
        rest = compiler.compile(_as_c(units[1], "kernel", binary), flags)
    return compiler.link(rest, _EXPORTS, [tasks.result().name, *flags])


def _as_c(text: str, module: str, wrapper: Path) -> Path:
    source = wrapper.with_name(f"{module}.pyx")
    source.write_text(text, encoding="utf-8")
    translator.translate(source)
    wrapper.write_text(_WRAPPER.format(module=module))
    return wrapper


def _alias_python_config(headers: Path, folder: Path) -> None:
    """Debian keeps pyconfig.h by machine. Kernels use none of it, so this machine's serves all."""
    own = headers.parent / f"{platform.machine()}-linux-gnu" / headers.name
    for machine in {target.machine for target in TARGETS.values()} if own.is_dir() else ():
        alias = folder / f"{machine}-linux-gnu" / headers.name
        alias.parent.mkdir()
        alias.symlink_to(own)
