"""The specs that `optimize` tries, beside those of the user's that are already in the folder."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npugen.graph.lift import Family, Lifted
from npugen.graph.lift.names import Namer, unlike_standard
from npugen.spec import Specs, load_specs
from npugen.spec.load import SUFFIXES
from npugen.workflows.written import is_users, spec_pair, write_spec

_COMMAND = "optimize"


def place_of(lifted: Lifted) -> str:
    """The tensor by which a fusion's `only` names the region."""
    return list(lifted.outputs)[-1]


@dataclass(eq=False)
class Draft:
    """`places` are those where it is to be fused. `loss` says why it is disabled, if it is."""

    name: str
    family: Family
    doc: str
    places: list[str]
    loss: str = ""

    @property
    def has_contraction(self) -> bool:
        return self.family.inference.table.has_contraction(self.family.members[0].nodes)

    def write(self, folder: Path) -> tuple[Path, Path]:
        operator, fusion = paths = spec_pair(folder, self.name)
        write_spec(operator, _COMMAND, self.family.operator_spec(self.name, self.doc))
        text = self.family.fusion_spec(self.name, only=self.places)
        if self.loss:
            text += f"enabled: false  # The verdict was {json.dumps(self.loss)}.\n"
        write_spec(fusion, _COMMAND, text)
        return paths


class SpecFolder:
    """An operator and its fusion are both the user's once either has been changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = [entry for entry in sorted(path.rglob("*")) if _has_spec_name(entry)]
        files = [entry for entry in entries if entry.is_file()]
        changed = {_stem(file) for file in files if _is_users(file) or self._is_copy(file)}
        self.users = [file for file in files if _stem(file) in changed]
        self._ours = [file for file in files if _stem(file) not in changed]
        self.specs = load_specs(self.users)
        others = {_stem(entry).name for entry in entries if entry not in self._ours}
        self._namer = Namer(taken=[*self.specs.operators, *self.specs.fusions, *others])

    def _is_copy(self, file: Path) -> bool:
        """Whether a written spec lies elsewhere than it was put, as a backup does."""
        named = re.search(r"^(?:op|fusion): ['\"]?(\w+)", file.read_text("utf-8"), re.MULTILINE)
        return not named or file not in spec_pair(self.path, named[1])

    def drafts(self, families: Iterable[Family], model_name: str) -> list[Draft]:
        drafts = []
        for family in families:
            nodes = family.members[0].nodes
            doc = f"The nodes up to {nodes[-1].name or nodes[-1].outputs[0]} in {model_name}."
            name = self._namer(unlike_standard(family.suggested_name()))
            drafts.append(Draft(name, family, doc, [*map(place_of, family.members)]))
        return drafts

    def with_drafts(self, drafts: Sequence[Draft], scratch: Path) -> Specs:
        return load_specs(
            [*self.users, *(path for draft in drafts for path in draft.write(scratch))]
        )

    def publish(self, drafts: Sequence[Draft]) -> Specs:
        """Write these, and remove what an earlier run wrote and nobody has changed."""
        self.path.mkdir(parents=True, exist_ok=True)
        paths = [path for draft in drafts for path in spec_pair(self.path, draft.name)]
        for draft in drafts:
            if not any(map(_is_users, spec_pair(self.path, draft.name))):
                draft.write(self.path)
        for stale in self._ours:
            if stale not in paths and not _is_users(stale):
                stale.unlink(missing_ok=True)
        return load_specs([*self.users, *paths])


def _is_users(path: Path) -> bool:
    return is_users(path, _COMMAND)


def _has_spec_name(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def _stem(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0])
