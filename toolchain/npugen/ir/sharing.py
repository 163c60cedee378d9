"""Finds columns that could share a binary, and the lines that would make them."""

from __future__ import annotations

from dataclasses import dataclass

from npugen.ir.binaries import BinaryPlan
from npugen.ir.bits import move_bits
from npugen.spec.model import Column
from npugen.spec.table import Table


@dataclass(frozen=True)
class Hint:
    """With `lines`, each a tensor's name and a line of the spec, only `binaries` are needed."""

    binaries: int
    lines: tuple[tuple[str, str], ...]


def sharing_hint(plan: BinaryPlan) -> Hint | None:
    for kinds in (("dtype", "format"), ("format",), ("dtype",)):
        owners = _owners(plan, kinds)
        count = len({owner.number for owner in owners})
        if count < len(plan.built) and (lines := _lines(plan, owners)):
            return Hint(count, lines)
    return None


def _owners(plan: BinaryPlan, kinds: tuple[str, ...]) -> list[Column]:
    """For each column, the first with the same program that a query of `kinds` can reach."""
    tensors = plan.operator.tensors
    fixed = [
        (kind, name)
        for kind in ("dtype", "format")
        for name, spec in tensors.items()
        if kind not in kinds or spec.scalar or spec.scalar_list or spec.value_depend
    ]
    first: dict[object, Column] = {}
    owners = []
    for column, program in zip(plan.operator.columns, map(move_bits, plan.programs), strict=True):
        entries = tuple(column.signature.of(*key) for key in fixed)
        key = (entries, tuple(program.tensors.values()), program.requires, program.stages)
        owners.append(first.setdefault(key, column))
    return owners


def _lines(plan: BinaryPlan, owners: list[Column]) -> tuple[tuple[str, str], ...] | None:
    operator, lines = plan.operator, []
    table = Table(operator.document)
    source = operator.place.source
    is_toml = source is not None and source.path.suffix.lower() == ".toml"
    for name in operator.tensors:
        for kind in ("dtype", "format"):
            wanted = [owner.signature.of(kind, name) for owner in owners]
            if wanted == [column.query.of(kind, name) for column in operator.columns]:
                continue
            if (entries := table.as_query(name, kind, wanted)) is None:
                return None
            listed = ", ".join(f'"{entry}"' if is_toml else entry for entry in entries)
            lines.append((name, f"{kind}_for_bin_query{' =' if is_toml else ':'} [{listed}]"))
    return tuple(lines)
