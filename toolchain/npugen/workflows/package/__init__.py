"""`npugen package`: a build, and a private copy of the runtime, as a wheel."""

from __future__ import annotations

import keyword
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from npugen.build.hosts import aliases
from npugen.resources import PACKAGE
from npugen.runtime import _native
from npugen.runtime.errors import NpugenError
from npugen.runtime.manifest import MANIFEST, Json, records
from npugen.runtime.targets import own_targets
from npugen.spec import Diagnostic, Report, read_specs
from npugen.workflows.building import build_specs
from npugen.workflows.package.module import module_files
from npugen.workflows.package.wheel import write_wheel

# The packages that a wheel imports, which its own must not hide.
_IMPORTED = ("npugen", "numpy", "ml_dtypes", "torch", "jax", "tensorflow", "onnxruntime")
_VERSION = re.compile(
    r"[0-9]+(\.[0-9]+)*((a|b|rc)[0-9]+)?(\.post[0-9]+)?(\.dev[0-9]+)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?"
)


def package(
    paths: Sequence[Path],
    name: str,
    version: str,
    folder: Path,
    hosts: Sequence[str] = (),
    gradients: bool = True,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Path, Sequence[Diagnostic]]:
    """The wheel, and the build's warnings."""
    module = name.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", module, re.ASCII) or keyword.iskeyword(
        module
    ):
        raise NpugenError(f"{name!r} cannot be imported; give a name such as my_ops")
    if module in (*_IMPORTED, *sys.stdlib_module_names):
        raise NpugenError(f"Python already has a package {module}; choose another --name")
    if not _VERSION.fullmatch(version):
        raise NpugenError(f"{version!r} is no version that pip takes; give one such as 1.2.0")
    specs = read_specs(paths, report := Report())
    with tempfile.TemporaryDirectory(prefix="npugen-") as scratch:
        options = {"hosts": hosts, "gradients": gradients, "progress": progress}
        summary = build_specs(specs, report, Path(scratch), targets=own_targets(), **options)
        if not summary.manifest["operators"]:
            raise NpugenError("these specs hold no operator")
        files = module_files(module, version, summary.manifest)
        files |= {f"_build/{x}": Path(scratch, x).read_bytes() for x in _built(summary.manifest)}
    files |= {f"_npugen/{path}": content for path, content in _runtime(module)}
    # TensorFlow's library is no part of any manylinux platform.
    is_portable = "tensorflow" not in summary.manifest["hosts"]
    return write_wheel(folder, module, version, files, is_portable), summary.warnings


def _built(manifest: Json) -> list[str]:
    """All but the kernels' and the hosts' sources."""
    paths = (record["path"] for record in records(manifest))
    return [
        MANIFEST,
        *(x for x in paths if x.endswith((".so", ".py"))),
        *aliases(manifest["hosts"]),
    ]


def _runtime(module: str) -> Iterator[tuple[str, bytes]]:
    """Under the wheel's own name, so that wheels of several releases can share a process."""
    yield "__init__.py", b""
    yield f"runtime/{Path(_native.__file__).name}", Path(_native.__file__).read_bytes()
    for layer in ("runtime", "hosts"):
        for path in sorted(x for x in (PACKAGE / layer).rglob("*") if x.suffix in (".py", ".pyi")):
            text = re.sub(r"\bfrom npugen\.", f"from {module}._npugen.", path.read_text("utf-8"))
            yield path.relative_to(PACKAGE).as_posix(), text.encode()
