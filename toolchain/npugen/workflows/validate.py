"""Every check of specs short of compiling them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from npugen.build.signature import describe
from npugen.gradient.link import SUFFIX, with_gradients
from npugen.ir import BinaryPlan, plan_binaries
from npugen.ir.expr import Component
from npugen.ir.laws import check_uncalled
from npugen.lower import check_schedule
from npugen.lower.tuned import with_tuned
from npugen.spec import Diagnostic, Operator, Report, SpecError, Specs, read_specs
from npugen.spec.callees import reducers_named
from npugen.spec.diagnostics import error, suggest
from npugen.workflows.examples import example_case

Paths = Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Validation:
    """`plans` has the operators with no error. The diagnostics are in the order of the files."""

    specs: Specs
    plans: dict[str, BinaryPlan]
    diagnostics: tuple[Diagnostic, ...]

    @property
    def is_valid(self) -> bool:
        return all(found.severity != "error" for found in self.diagnostics)

    def checked(self) -> Validation:
        if not self.is_valid:
            raise SpecError(*self.diagnostics)
        return self


def validate(paths: Paths) -> Validation:
    report = Report()
    return validate_specs(read_specs(paths, report), report)


def validate_specs(specs: Specs, report: Report) -> Validation:
    """`report` has the faults that reading them found."""
    written = check_specs(specs, report)
    return replace(written, diagnostics=_with_gradients(written).diagnostics)


def validate_operators(
    paths: Paths, names: Iterable[str] = (), *, gradients: bool = False
) -> Validation:
    """Only the operators of `paths`, or those of them named. Raises `SpecError` for any error.

    A derived gradient is among them if it is named, and with `gradients` if its operator is.
    """
    files, report = list(map(Path, paths)), Report()
    specs = read_specs(files, report)
    report.raise_errors()
    derived = {
        name + SUFFIX: name for name, x in specs.operators.items() if x.grad and not x.grad.op
    }
    names = list(names)
    written = [name if name in specs.operators else derived.get(name, name) for name in names]
    validation = _checked_among(files, specs, chosen_operators(specs, written)).checked()
    if gradients or written != names:
        validation = _with_gradients(validation).checked()
    if written != names:
        operators = chosen_operators(validation.specs, names)
        plans = {name: validation.plans[name] for name in operators}
        return replace(
            validation, specs=replace(validation.specs, operators=operators), plans=plans
        )
    return validation


def _checked_among(files: list[Path], specs: Specs, operators: dict[str, Operator]) -> Validation:
    """So that one file can be named alone, reducers and callees are also sought in its folder."""
    validation = check_specs(Specs(operators, specs.reducers), Report())
    if all(x.code not in ("unknown-reducer", "unknown-function") for x in validation.diagnostics):
        return validation
    nearby = read_specs({file.parent for file in files if file.is_file()}, Report())
    named = (reducers_named(operator, nearby.reducers) for operator in operators.values())
    reducers = {reducer.name: reducer for each in named for reducer in each} | specs.reducers
    known = Specs(nearby.operators | specs.operators, reducers)
    operators = {name: replace(x, neighbours=known) for name, x in operators.items()}
    return check_specs(Specs(operators, reducers), Report())


def _with_gradients(validation: Validation) -> Validation:
    """Warnings about a derived formula are left out, as nobody wrote it."""
    report, written = Report(), validation.specs
    sound = {name: written.operators[name] for name in validation.plans}
    specs, plans = with_gradients(replace(written, operators=sound), report), {}
    for name, operator in specs.operators.items():
        with report.catching():
            plans[name] = validation.plans.get(name) or _check_operator(operator, specs, Report())
    diagnostics = sorted((*validation.diagnostics, *report.diagnostics), key=_position)
    return Validation(specs, plans, tuple(diagnostics))


def chosen_operators(specs: Specs, names: Iterable[str]) -> dict[str, Operator]:
    """Those named, or all of them if none is."""
    for name in (names := list(names)):
        if name not in specs.operators:
            help = suggest(name, specs.operators) if specs.operators else "name its file"
            raise error("unknown-operator", f"these specs have no operator `{name}`", None, help)
    operators = {name: specs.operators[name] for name in names or specs.operators}
    if not operators:
        raise error("no-specs", "these specs hold no operator", None, "name a file that has `op:`")
    return operators


def check_specs(specs: Specs, report: Report) -> Validation:
    plans = {}
    for name, operator in specs.operators.items():
        own = Report()
        with own.catching():
            plans[name] = _check_operator(operator, specs, own)
        # A reducer that could not be read has its own error.
        report.add(*(found for found in own.diagnostics if not _is_follow_on(found, specs)))
    called = {
        node.reduction.reducer.name
        for plan in plans.values()
        for node in plan.programs[0].nodes()
        if isinstance(node, Component)
    }
    reported = {found.span for found in report.diagnostics}
    for name, reducer in specs.reducers.items():
        if name not in called:
            own = Report()
            check_uncalled(reducer, own)
            report.add(*(found for found in own.diagnostics if found.span not in reported))
    _check_origins(specs, report)
    return Validation(specs, plans, tuple(sorted(report.diagnostics, key=_position)))


def _check_operator(operator: Operator, specs: Specs, report: Report) -> BinaryPlan:
    plan = with_tuned(plan_binaries(operator, specs.reducers))
    report.add(*plan.warnings)
    for program in plan.built.values():
        describe(operator, program)
        check_schedule(program)
    for example in operator.examples:
        if not any(example_case(operator, column, example) for column in operator.columns):
            message = "no column's dtypes can hold the numbers of this example"
            report.error("bad-example", message, example.place.span, "correct it, or add a column")
    return plan


def _is_follow_on(found: Diagnostic, specs: Specs) -> bool:
    is_unknown = found.code in ("unknown-reducer", "unknown-function")
    return is_unknown and found.message.split("`")[1] in specs.refused


def _check_origins(specs: Specs, report: Report) -> None:
    owners: dict[tuple[str, str], Operator] = {}
    for operator in specs.operators.values():
        for framework, type in operator.origin.items():
            if (first := owners.setdefault((framework, type), operator)) is not operator:
                message = f"`{first.name}` and `{operator.name}` are both `{type}` in {framework}"
                place = operator.place.parts.get("origin") or operator.place["op"]
                help = f"give one its own type: `origin: {{{framework}: NAME}}`"
                report.error("duplicate-name", message, place[framework].span, help)
                break


def _position(found: Diagnostic) -> tuple[str, int, int]:
    return (str(found.span.path), found.span.line, found.span.column) if found.span else ("", 0, 0)
