"""Which column's binary serves each column of an operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npugen.ir.bits import move_bits
from npugen.ir.compiler import compile_program
from npugen.ir.laws import check_laws, has_laws
from npugen.ir.program import Program
from npugen.spec.diagnostics import Diagnostic, Report, Span
from npugen.spec.model import Column, Operator, ReducerSpec, Signature


@dataclass(frozen=True)
class BinaryPlan:
    """Each tuple has one entry for each column.

    `binaries` holds the number of the column whose binary serves it, counted from 1, and `void`
    says why its query had no effect.
    """

    operator: Operator
    programs: tuple[Program, ...]
    binaries: tuple[int, ...]
    void: tuple[str | None, ...]
    warnings: tuple[Diagnostic, ...]

    @property
    def built(self) -> dict[int, Program]:
        """The program of each binary, by its number."""
        return {number: self.programs[number - 1] for number in sorted(set(self.binaries))}


def plan_binaries(
    operator: Operator, reducers: Mapping[str, ReducerSpec] | None = None
) -> BinaryPlan:
    """Compiles each column. Raises `SpecError` for a bad formula, false law or unsafe sharing."""
    report = Report()
    programs = _compile_columns(operator, reducers, report)
    for column, program in zip(operator.columns, programs, strict=True):
        if reducers and has_laws(program, reducers):
            check_laws(compile_program(operator, column.in_float64(), reducers), reducers, report)
    owners: dict[Signature, Column] = {}
    for column in operator.columns:
        if (first := owners.setdefault(column.signature, column)) is not column:
            message = f"column {column.number} repeats column {first.number}, so it is never used"
            span = operator.place["op"].span
            report.warning("duplicate-column", message, span, "remove it from the lists")
    binaries, void = [], []
    for column in operator.columns:
        owner = column if column.query == column.signature else owners.get(column.query)
        reason = None if owner else f"no column has the signature ({column.query})"
        if owner is None:
            report.warning(
                "void-query",
                f"column {column.number} of `{operator.name}` keeps its own binary: {reason}",
                _query_span(operator, column),
                "ask for the signature of a column; `npugen table` lists them",
            )
        elif owner is not column:
            _check_sharing(operator, column, owner, programs, report)
        binaries.append((owner or column).number)
        void.append(reason)
    report.raise_errors()
    return BinaryPlan(operator, programs, tuple(binaries), tuple(void), report.diagnostics)


def _compile_columns(
    operator: Operator, reducers: Mapping[str, ReducerSpec] | None, report: Report
) -> tuple[Program, ...]:
    programs = []
    faults: dict[tuple[str, Span | None], tuple[Diagnostic, list[Column]]] = {}
    for column in operator.columns:
        own = Report()
        with own.catching():
            programs.append(compile_program(operator, column, reducers, warnings=own))
        for found in own.diagnostics:
            key = (found.code if found.span else found.message, found.span)
            faults.setdefault(key, (found, []))[1].append(column)
    for found, columns in faults.values():
        if len(columns) < len(operator.columns):
            message = f"{found.message}, in column {columns[0].number} ({columns[0].signature})"
            found = Diagnostic(found.code, message, found.span, found.help, found.severity)
        report.add(found)
    report.raise_errors()
    return tuple(programs)


def _check_sharing(
    operator: Operator, column: Column, owner: Column, programs: Sequence[Program], report: Report
) -> None:
    own, other = (move_bits(programs[each.number - 1]) for each in (column, owner))
    if own == other:
        return
    moved = [t.name for t in own.arguments if t.format != other.tensors[t.name].format]
    retyped = [name for name, dtype in column.dtypes.items() if dtype != owner.dtypes[name]]
    if moved:
        reason = f"`{moved[0]}` is stored differently in {column.formats[moved[0]]} and in "
        reason += owner.formats[moved[0]]
    else:
        reason = (
            f"the formula does more than copy the bits of `{retyped[0]}`, or their width differs"
        )
    report.error(
        "unsafe-sharing",
        f"column {column.number} ({column.signature}) cannot use the binary of column "
        f"{owner.number} ({owner.signature}): {reason}",
        _query_span(operator, column),
        "let the column ask for its own dtype and format; `npugen table` shows what can be shared",
    )


def _query_span(operator: Operator, column: Column) -> Span | None:
    """The first entry by which the column's query differs from its signature."""
    place = next(
        tensor.place[f"{kind}_for_bin_query"]
        for name, tensor in operator.tensors.items()
        for kind in ("dtype", "format")
        if column.query.of(kind, name) != column.signature.of(kind, name)
    )
    return (place[column.number - 1] if len(place.parts) == len(operator.columns) else place).span
