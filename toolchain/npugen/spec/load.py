"""Finds spec files and reads them into one set of specs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from npugen.spec.diagnostics import Report, error, nearest
from npugen.spec.fusion import Fusion
from npugen.spec.fusion_check import check_fusions
from npugen.spec.fusion_reader import parse_fusion
from npugen.spec.model import Operator, ReducerSpec
from npugen.spec.operators import parse_operator, parse_reducer, plain_data, refuse_tensor_lists
from npugen.spec.schema import check_schema
from npugen.spec.source import Document, Place, Source, Text, leftovers, read_source
from npugen.spec.toml_reader import read_toml
from npugen.spec.yaml_reader import read_yaml

SUFFIXES = (".yaml", ".yml", ".toml")
# Tools keep their settings beside specs under these names.
_SETTINGS = ("pyproject.toml", "taplo.toml", "ruff.toml")


@dataclass(frozen=True)
class Specs:
    """The specs of one build, by name. `refused` names those that were found but have errors."""

    operators: dict[str, Operator] = field(default_factory=dict)
    reducers: dict[str, ReducerSpec] = field(default_factory=dict)
    fusions: dict[str, Fusion] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Kind:
    """A kind of spec: its schema, its parser, and the field of `Specs` that holds it."""

    schema: str
    parse: Callable[[Document], Any]
    group: str
    before_schema: Callable[[Document], None] = lambda document: None


# By the key that gives a spec its name.
KINDS = {
    "op": Kind("operator", parse_operator, "operators", refuse_tensor_lists),
    "reducer": Kind("reducer", parse_reducer, "reducers"),
    "fusion": Kind("fusion", parse_fusion, "fusions"),
}


def load_specs(paths: Iterable[str | os.PathLike[str]]) -> Specs:
    """Read files and folders. Raises `SpecError` with every fault that reading finds."""
    report = Report()
    specs = read_specs(paths, report)
    report.raise_errors()
    return specs


def read_specs(paths: Iterable[str | os.PathLike[str]], report: Report) -> Specs:
    """The specs that can be read. The faults of the others go to `report`."""
    documents: list[Document] = []
    sources: dict[Path, Source] = {}
    for path in (files := spec_files(paths, report)):
        with report.catching():
            sources[path] = read_source(path)
            documents += read_documents(sources[path])
    if files and not documents and not report.errors:
        report.error("no-specs", f"{files[0]} is empty", None, "start a spec with `op: NAME`")
    specs = _collect(documents, report)
    specs.operators.update({name: with_tuning(x, report) for name, x in specs.operators.items()})
    for path in sorted(sources.keys() & {found.span.path for found in report.errors if found.span}):
        report.add(*leftovers(sources[path]))
    return specs


def with_tuning(operator: Operator, report: Report) -> Operator:
    """With the schedules that `npugen tune` wrote beside its spec."""
    if operator.tuned_path and operator.tuned_path.is_file():
        with report.catching():
            source = read_source(operator.tuned_path)
            return replace(operator, tuned=Text(source.text, Place(source, 0, len(source.text))))
    return operator


def specs_from_text(text: str, path: str | Path = "<spec>.yaml") -> Specs:
    """Like `load_specs`, for text that would stand in the file `path`."""
    return _collect_or_raise(read_documents(Source(Path(path), text)))


def read_text(source: Source, report: Report) -> Specs:
    """Like `read_specs`, for text."""
    documents: list[Document] = []
    with report.catching():
        documents = read_documents(source)
    if not documents and not report.errors:
        report.error("no-specs", "the text is empty", None, "start a spec with `op: NAME`")
    return _collect(documents, report)


def specs_from_data(documents: Iterable[Any]) -> Specs:
    """Like `load_specs`, for what `to_data` gave."""
    return _collect_or_raise(map(Document, documents))


def to_data(spec: Operator | ReducerSpec) -> dict[str, Any]:
    """A spec as strict JSON data. The order of its keys matters."""
    return dict(plain_data(spec.document.data))


def read_documents(source: Source) -> list[Document]:
    return read_toml(source) if source.path.suffix.lower() == ".toml" else read_yaml(source)


def spec_files(paths: Iterable[str | os.PathLike[str]], report: Report) -> list[Path]:
    """Each file once, those of a folder in the order of their names."""
    files: dict[str, Path] = {}
    for path in map(Path, paths):
        with report.catching():
            for file in _files_at(path):
                files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _files_at(path: Path) -> list[Path]:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        help = "name the files or folders that hold the specs, or start with `npugen init`"
        raise error("no-specs", f"{path} does not exist", None, help)
    files = list(_walk(path)) if path.is_dir() else [path]
    if not files:
        help = f"spec files end in {', '.join(SUFFIXES)}"
        raise error("no-specs", f"{path} holds no specs", None, help)
    return files


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(fault: OSError) -> None:
        message = f"cannot read {fault.filename}: {fault.strerror}"
        raise error("unreadable-file", message, None, "check its permissions")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(Path(parent).resolve())
        inner = (Path(parent, name) for name in sorted(folders))
        folders[:] = [
            path.name for path in inner if _may_hold_specs(path) and path.resolve() not in seen
        ]
        for name in sorted(names):
            path = Path(parent, name)
            wanted = path.suffix.lower() in SUFFIXES and name not in _SETTINGS
            if wanted and not name.startswith(".") and not path.is_fifo():
                yield path


def _may_hold_specs(folder: Path) -> bool:
    return not folder.name.startswith(".") and not os.access(folder / "pyvenv.cfg", os.F_OK)


def _collect_or_raise(documents: Iterable[Document]) -> Specs:
    report = Report()
    specs = _collect(documents, report)
    report.raise_errors()
    return specs


def _collect(documents: Iterable[Document], report: Report) -> Specs:
    specs = Specs()
    seen: dict[tuple[str, str], Document] = {}
    for document in documents:
        with report.catching():
            key = _kind_key(document)
            kind, name = KINDS[key], document.data[key]
            try:
                kind.before_schema(document)
                check_schema(document, kind.schema)
                if (first := seen.setdefault((key, name), document)) is not document:
                    message = f"the {kind.schema} `{name}` is already at {first.place[key].span}"
                    span = document.place[key].span
                    raise error("duplicate-name", message, span, "rename or remove one of them")
                getattr(specs, kind.group)[name] = kind.parse(document)
            finally:
                if isinstance(name, str) and name not in getattr(specs, kind.group):
                    specs.refused.add(name)
    specs.operators.update({n: replace(x, neighbours=specs) for n, x in specs.operators.items()})
    check_fusions(specs.fusions.values(), specs.operators, bool(specs.refused), report)
    return specs


def _kind_key(document: Document) -> str:
    keys: list[str] = list(document.data) if isinstance(document.data, dict) else []
    found = [key for key in keys if key in KINDS]
    if len(found) > 1:
        message = f"one spec cannot have both `{found[0]}` and `{found[1]}`"
        help = "put a line of `---` between two specs; a TOML file holds one"
        raise error("not-a-spec", message, document.place[found[1]].key_span, help)
    if not found:
        message = f"a spec is a map with one of the keys {', '.join(KINDS)}"
        near = nearest(keys[0], KINDS) if keys else None
        help = f"did you mean `{near}`?" if near else "start it with `op: NAME`, or move the file"
        raise error("not-a-spec", message, document.place.span, help)
    return found[0]
