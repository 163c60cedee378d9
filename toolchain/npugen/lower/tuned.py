"""Adds the variants that `npugen tune` wrote to the programs that they still fit."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir import BinaryPlan
from npugen.ir.expr import TRUE
from npugen.ir.printer import format_expr
from npugen.ir.program import Program, Schedule
from npugen.ir.schedules import read_schedule
from npugen.lower.kernel import check_schedule
from npugen.runtime.manifest import digest
from npugen.spec import Operator, Report, SpecError
from npugen.spec.diagnostics import Span


def formula_digest(program: Program) -> str:
    """The same for programs whose loops are the same."""
    tensors = [
        (x.name, x.dtype, x.format, x.broadcast, *map(format_expr, x.shape))
        for x in program.tensors.values()
    ]
    results = (result for stage in program.stages for result in stage.results)
    sides = (x for r in results for x in (r.element, r.value))
    lines = [
        *map(format_expr, sides),
        *(format_expr(x.when) for x in program.stages if x.when is not TRUE),
    ]
    turns = (turn for stage in program.stages for turn in stage.turns)
    lines += (f"{format_expr(x.start)}:{format_expr(x.stop)}:{x.backwards}" for x in turns)
    return digest([tensors, lines, [*map(str, program.schedule)]])[:12]


def with_tuned(plan: BinaryPlan) -> BinaryPlan:
    """What does not fit is left out, with a warning."""
    if plan.operator.tuned is None:
        return plan
    report, programs = Report(), list(plan.programs)
    digests = [formula_digest(program) for program in programs]
    for schedule in tuned_schedules(plan.operator, report):
        if schedule.formula not in digests:
            _left_out(report, schedule.span, "the formula has changed since it was tuned")
        for at in (at for at, each in enumerate(digests) if each == schedule.formula):
            try:
                check_schedule(replace(programs[at], variants=(schedule,)))
            except SpecError as fault:
                _left_out(report, fault.diagnostics[0].span, fault.diagnostics[0].message)
            else:
                programs[at] = replace(programs[at], variants=(*programs[at].variants, schedule))
    return replace(plan, programs=tuple(programs), warnings=(*plan.warnings, *report.diagnostics))


def tuned_schedules(operator: Operator, report: Report) -> tuple[Schedule, ...]:
    faults = Report()
    others, schedules = read_schedule(operator.tuned, faults) if operator.tuned else ((), ())
    for fault in faults.diagnostics:
        _left_out(report, fault.span, fault.message)
    for directive in others:
        _left_out(report, directive.span, "this line is in no variant")
    return schedules


def _left_out(report: Report, span: Span | None, reason: str) -> None:
    help = "run `npugen tune` again, or delete it"
    report.warning("stale-schedule", f"a tuned schedule is left out: {reason}", span, help)
