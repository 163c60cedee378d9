"""Fusions with the operators that they put into graphs, read from a build."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from npugen.graph.errors import ModelError
from npugen.ir import compile_program
from npugen.ir.program import Program
from npugen.runtime.errors import LoadError
from npugen.runtime.manifest import Json, read_checked, read_manifest
from npugen.spec import Column, Operator, ReducerSpec, specs_from_data
from npugen.spec.diagnostics import suggest
from npugen.spec.fusion import Fusion


@dataclass(eq=False)
class Pass:
    """`entry` is the operator's in the manifest."""

    fusion: Fusion
    operator: Operator
    reducers: Mapping[str, ReducerSpec]
    entry: Json
    _programs: dict[int, Program] = field(default_factory=dict)

    def reference(self, column: Column) -> Program:
        """The column's program, with every float in float64."""
        if column.number not in self._programs:
            exact = column.in_float64()
            self._programs[column.number] = compile_program(self.operator, exact, self.reducers)
        return self._programs[column.number]


def load_passes(
    folder: str | os.PathLike[str],
    framework: str,
    enable: Collection[str] = (),
    disable: Collection[str] = (),
) -> list[Pass]:
    """The passes of a build that are to run on a graph of this framework."""
    manifest = read_manifest(folder)
    records = manifest["passes"]
    for name in (*enable, *disable):
        if name not in records:
            help = suggest(name, records) if records else "it has none"
            raise ModelError(f"the build in {folder} has no fusion '{name}'; {help}")
        if name in enable and name in disable:
            raise ModelError(f"'{name}' is both enabled and disabled; choose one")
    fusions = [
        fusion
        for fusion in (_import(folder, record) for record in records.values())
        if fusion.framework == framework and fusion.name not in disable
        if fusion.enabled or fusion.name in enable
    ]
    entries = {entry["origin"][framework]: entry for entry in manifest["operators"].values()}
    needed = (entries[fusion.result.type] for fusion in fusions)
    stored = [data for entry in needed for data in (entry["spec"], *entry.get("calls", ()))]
    stored += manifest["reducers"].values() if fusions else ()
    specs = specs_from_data({(x.get("op"), x.get("reducer")): x for x in stored}.values())
    return [
        Pass(fusion, specs.operators[entry["name"]], specs.reducers, entry)
        for fusion in fusions
        for entry in [entries[fusion.result.type]]
    ]


def _import(folder: str | os.PathLike[str], record: Json) -> Fusion:
    module: dict[str, Any] = {}
    try:
        exec(compile(read_checked(folder, record), record["path"], "exec"), module)
    except ImportError as fault:
        raise LoadError(f"{record['path']} needs a newer npugen ({fault}); upgrade it") from None
    fusion: Fusion = module["FUSION"]
    return fusion
