"""Builds each case's kernel with whichever npugen is on the path, and calls it."""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import npugen
from benchmarks.workloads import WORKLOADS, Array, Workload
from npugen.build import build
from npugen.runtime.cpu import usable_targets
from npugen.spec import Specs, load_specs

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def specs() -> Specs:
    return load_specs([ROOT / "ops", ROOT / "benchmarks" / "specs"])


def first_columns(found: Specs, names: Iterable[str]) -> Specs:
    """Those operators with one column each, which spares compiling what is not timed."""
    operators = {name: found.operators[name] for name in names}
    first = {name: replace(op, columns=op.columns[:1]) for name, op in operators.items()}
    return Specs(first, found.reducers)


class Build:
    """The one column that takes `inputs`, so that a change to the compiler shows in seconds.

    It is kept in `checkout`, the tree of the compiler that makes it.
    """

    def __init__(self, workload: Workload, inputs: Sequence[Array], checkout: Path = ROOT) -> None:
        spec, dtypes = specs().operators[workload.operator], [str(x.dtype) for x in inputs]
        column = next(c for c in spec.columns if [c.dtypes[x] for x in spec.inputs] == dtypes)
        self.spec = replace(spec, columns=(replace(column, number=1),))
        self._formats, self._attrs = [column.formats[x] for x in spec.inputs], workload.attrs
        name = f"{spec.name}-{column.number}"
        self.folder = checkout / "benchmarks" / "generated" / usable_targets()[0] / name

    def make(self) -> "Build":
        build(Specs({self.spec.name: self.spec}, specs().reducers), self.folder)
        return self

    @functools.cached_property
    def _library(self) -> npugen.Library:
        return npugen.load(self.folder)

    def bind(self, inputs: Sequence[Array]) -> Callable[[], Any]:
        arguments = (
            x if layout == "ND" else npugen.Tensor(x, layout)
            for x, layout in zip(inputs, self._formats, strict=True)
        )
        return functools.partial(self.operator, *arguments, **self._attrs)

    @property
    def operator(self) -> Callable[..., Any]:
        return self._library[self.spec.name]

    def content(self, kind: str) -> bytes:
        """Of the kernel's Cython for "sources", and of its binary for "files"."""
        folder = self._library.build_folder
        (binary,) = folder.manifest["operators"][self.spec.name]["binaries"].values()
        return Path(folder.path, binary[kind][folder.target]["path"]).read_bytes()


def to_numpy(result: Any) -> Any:
    return result.data if isinstance(result, npugen.Tensor) else result


def make_all(cases: Sequence[str], checkout: Path) -> None:
    if not Path(npugen.__file__).resolve().is_relative_to(checkout):
        raise SystemExit(f"npugen was imported from {npugen.__file__}, and not from {checkout}")
    for case in cases:
        Build(WORKLOADS[case], WORKLOADS[case].draw("cache"), checkout).make()


if __name__ == "__main__":
    make_all(sys.argv[2:], Path(sys.argv[1]))
