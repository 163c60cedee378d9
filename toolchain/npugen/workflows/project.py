"""A user's project: the files that start one, and the specs that its repository tracks."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from npugen import resources
from npugen.atomic import write_new
from npugen.runtime.errors import NpugenError
from npugen.spec import Report, SpecError, Specs, load_specs, read_specs
from npugen.spec.diagnostics import error, suggest
from npugen.spec.fusion_check import fused_operator
from npugen.spec.load import KINDS, SUFFIXES, read_documents
from npugen.spec.source import Document, Source, read_source

# These are copied as they are. Their suffix keeps tools from acting on them in npugen's own tree.
_SETTINGS = {
    ".gitignore": "gitignore.j2",
    ".pre-commit-config.yaml": "pre-commit-config.yaml.j2",
    ".taplo.toml": "taplo.toml.j2",
    ".vscode/settings.json": "settings.json.j2",
}
_FIRST_OPERATOR = {"ops/normalize.yaml": "normalize.yaml.j2"}
_SCHEMAS = ["spec", *(kind.schema for kind in KINDS.values())]
_NAMES_A_SPEC = rf"""["']?(?:{"|".join(KINDS)})["']?[ \t]*[:=][ \t]*["']?\w"""


def start_project(folder: Path, bundled: Iterable[str] = ()) -> dict[Path, bool]:
    """Each file of a new project, and whether it was written. One that exists is left as it is."""
    present = read_specs([folder / "ops"], Report())
    is_empty = not (present.operators or present.reducers or present.fusions or present.refused)
    templates = (_FIRST_OPERATOR if is_empty else {}) | _SETTINGS
    sources = {f"ops/{path.name}": path for path in _bundled_files(bundled)}
    sources |= {name: resources.TEMPLATES / "project" / file for name, file in templates.items()}
    for file in (f"{schema}.schema.json" for schema in _SCHEMAS):
        sources[f"schemas/{file}"] = resources.SCHEMAS / file
    return {folder / name: write_new(folder / name, s.read_bytes()) for name, s in sources.items()}


def _bundled_files(names: Iterable[str]) -> list[Path]:
    """The files of these specs. An operator comes with its fusions, and the other way round."""
    wanted = set(names)
    specs = load_specs([resources.OPS]) if wanted else Specs()
    known = [*specs.operators, *specs.reducers, *specs.fusions]
    for name in sorted(wanted.difference(known)):
        help = suggest(name, sorted(set(known)))
        raise error("unknown-operator", f"no bundled spec is called `{name}`", None, help)
    fused = {name: fused_operator(f, specs.operators.values()) for name, f in specs.fusions.items()}
    wanted |= {operator.name for name, operator in fused.items() if operator and name in wanted}
    wanted |= {name for name, operator in fused.items() if operator and operator.name in wanted}
    documents: list[Document] = [
        spec.document
        for group in (specs.operators, specs.reducers, specs.fusions)
        for name, spec in group.items()
        if name in wanted
    ]
    return sorted({document.place.source.path for document in documents if document.place.source})


def tracked_specs(paths: Iterable[Path]) -> list[Path]:
    """The files under `paths` that git tracks and that hold a spec."""
    command = [
        "git",
        "--literal-pathspecs",
        "ls-files",
        "-z",
        "--error-unmatch",
        "--",
        *map(str, paths),
    ]
    try:
        listed = subprocess.run(command, capture_output=True, check=False)
    except OSError as fault:
        raise NpugenError(f"cannot run git: {fault.strerror}") from None
    if listed.returncode:
        reason = listed.stderr.decode(errors="replace").partition("\n")[0]
        raise NpugenError(f"git cannot list the tracked files: {reason}")
    files = (Path(os.fsdecode(name)) for name in listed.stdout.split(b"\0"))
    return [f for f in files if f.suffix.lower() in SUFFIXES and f.is_file() and _holds_spec(f)]


def _holds_spec(path: Path) -> bool:
    """A spec with a fault in it counts, and other YAML and TOML do not, however faulty."""
    try:
        source = read_source(path)
    except SpecError:
        with path.open("rb") as file:
            start = file.read(2**16)
        source = Source(path, start.decode(json.detect_encoding(start), "replace"))
    if not re.search(rf"{_NAMES_A_SPEC}|compute", source.text):
        return False
    try:
        maps = [each.data for each in read_documents(source) if isinstance(each.data, dict)]
    except SpecError:
        return re.search(rf"(?m)^{_NAMES_A_SPEC}", source.text) is not None
    return any(
        any(isinstance(data.get(key), str) for key in KINDS)
        or data.keys() >= {"inputs", "outputs", "compute"}
        for data in maps
    )
