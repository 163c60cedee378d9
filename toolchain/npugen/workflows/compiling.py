"""`npugen.compile`: specs to a loaded library, by way of the cache.

A call that finds its build there imports none of the compiler.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npugen import cache
from npugen.hosts.library import Library
from npugen.resources import OPS, PACKAGE, SCHEMAS, TEMPLATES
from npugen.runtime.cpu import usable_targets
from npugen.runtime.errors import LoadError, NpugenError
from npugen.runtime.folder import hold
from npugen.runtime.manifest import digest, read_checked, records

PathOrText = str | os.PathLike[str]

_COMPILER_SETTINGS = re.compile(r"CC(_\w+)?|CFLAGS|LDFLAGS")
_TOML = re.compile(r"^(op|reducer|fusion)\s*=", re.MULTILINE)


def compile(
    *sources: PathOrText | Iterable[PathOrText], hosts: Iterable[str] = (), gradients: bool = True
) -> Library:
    """Build the text of specs, or spec files and folders, for this machine, and load the result.

    `hosts` may name "onnxruntime" and "tensorflow", which need a library of their own. Raises
    `SpecError`, with the diagnostics of `npugen validate`.
    """
    given = [
        x for each in sources for x in ([each] if isinstance(each, str | os.PathLike) else each)
    ]
    texts = [textwrap.dedent(x) for x in given if isinstance(x, str) and _is_text(x)]
    if not given or (texts and len(given) > 1):
        raise TypeError("compile takes one text, with `---` between its specs, or else paths")
    paths = [] if texts else [Path(path).expanduser() for path in given]
    request = _Request(
        "".join(texts), paths, sorted([hosts] if isinstance(hosts, str) else hosts), gradients
    )
    with contextlib.suppress(LoadError):
        return _loaded(cache.build_folder(request.key()))
    return request.build()


def _is_text(source: str) -> bool:
    return "\n" in source or not source or (": " in source and not os.path.lexists(source))


def _loaded(folder: Path) -> Library:
    """Raises `LoadError` unless all of the build is there."""
    library = Library(folder)
    for record in records(library.build_folder.manifest):
        read_checked(folder, record)
    cache.mark_used(folder)
    return library


@dataclass(frozen=True)
class _Request:
    text: str
    paths: Sequence[Path]
    hosts: Sequence[str]
    gradients: bool

    def key(self) -> str:
        settings = sorted(
            item for item in os.environ.items() if _COMPILER_SETTINGS.fullmatch(item[0])
        )
        specs = [self.text, _hashes(self._files()), self.hosts, self.gradients]
        return digest([specs, usable_targets()[:1], settings, _of_npugen()])

    def _files(self) -> list[Path]:
        if not self.paths:
            return []
        from npugen.spec import Report
        from npugen.spec.load import spec_files

        files = spec_files(self.paths, Report())
        return [
            *files,
            *(tuned for file in files for tuned in sorted(file.parent.glob("*.schedule"))),
        ]

    def build(self) -> Library:
        from npugen.spec import Report, read_specs
        from npugen.spec.load import read_text
        from npugen.spec.source import Source
        from npugen.workflows.building import build_specs
        from npugen.workflows.validate import validate_specs

        key = ""
        # A file that is saved meanwhile must not be built under the key of what it held before.
        while key != (key := self.key()):
            report, name = Report(), "<spec>.toml" if _TOML.search(self.text) else "<spec>.yaml"
            specs = (
                read_specs(self.paths, report)
                if self.paths
                else read_text(Source(Path(name), self.text), report)
            )
        if report.errors:
            validate_specs(specs, report).checked()
        folder = cache.build_folder(key)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as fault:
            raise NpugenError(
                f"cannot write to {folder}: {fault.strerror}; name another in NPUGEN_CACHE_DIR"
            ) from None
        descriptor = hold(folder)
        try:
            summary = build_specs(specs, report, folder, hosts=self.hosts, gradients=self.gradients)
            for diagnostic in summary.warnings:
                warnings.warn(str(diagnostic), stacklevel=3)
            return _loaded(folder)
        finally:
            os.close(descriptor)


def _hashes(files: Iterable[Path]) -> list[tuple[str, str]]:
    """A file that cannot be read is left out, for the build to report."""
    found = []
    for file in files:
        with contextlib.suppress(OSError):
            found.append((file.name, hashlib.sha256(file.read_bytes()).hexdigest()))
    return found


@functools.cache
def _of_npugen() -> str:
    """Covers the bundled operators too, as a formula may call those."""
    data = (file for folder in (OPS, SCHEMAS, TEMPLATES) for file in folder.rglob("*"))
    return digest(sorted(_hashes((*PACKAGE.rglob("*.py"), *data))))
