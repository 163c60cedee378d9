"""One column of an operator spec as a `Program`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from npugen.ir import interface, numbers
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.expr import Expr, Kind, integer
from npugen.ir.ledger import Findings, Ledger
from npugen.ir.program import Program, Role, is_callers_own
from npugen.ir.rules import Rules
from npugen.ir.schedules import read_schedule
from npugen.ir.scope import Scope
from npugen.ir.stages import Stages
from npugen.ir.syntax import Formula
from npugen.runtime.dtypes import DType
from npugen.spec import limits
from npugen.spec.diagnostics import Report, error
from npugen.spec.model import UNWRITTEN, Column, Operator, ReducerSpec
from npugen.spec.source import Text


def compile_program(
    operator: Operator,
    column: Column,
    reducers: Mapping[str, ReducerSpec] | None = None,
    warnings: Report | None = None,
    callers: tuple[str, ...] = (),
    keeps_functions: bool = False,
) -> Program:
    """Raises `SpecError` with every fault of the formula. `callers` are waiting for it.

    A program that `keeps_functions` can be differentiated, but neither lowered nor evaluated.
    """
    _check_written(operator)
    start = interface_scope(operator, column, reducers or {})
    declared = _declared_shapes(start)
    start.rules = replace(start.rules, keeps_functions=keeps_functions)
    formula = Formula(operator.compute)
    findings, chain = Findings(), (*callers, operator.name)
    callees: dict[tuple[str, Column], Program] = {}

    def compile_callee(callee: Operator, its: Column) -> Program:
        if callee.name in chain:
            message = (
                f"the operators call each other in a circle: {' -> '.join((*chain, callee.name))}"
            )
            raise error("recursion", message, None, "repeat with a recurrence or a `for` loop")
        if len(chain) > limits.CALL_DEPTH:
            raise error("limit", "the calls nest too deep", None, "write some of them out")
        if (callee.name, its) not in callees:
            own = callee.neighbours.reducers if callee.neighbours else {}
            callees[callee.name, its] = compile_program(
                callee, its, own, None, chain, keeps_functions
            )
        return callees[callee.name, its]

    while True:
        scope, report = start.copy(), Report()
        before = Findings(**{name: known.copy() for name, known in vars(findings).items()})
        stages = Stages(
            Ledger(formula, scope, declared, findings), report, compile_callee
        ).compile()
        if findings == before:
            break
    schedule, variants = read_schedule(operator.schedule or Text(""), report)
    _check_sizes_reach_the_kernel(scope, declared, report)
    report.raise_errors()
    if warnings is not None:
        warnings.add(*report.diagnostics)
    tensors = sorted(scope.tensors.values(), key=lambda tensor: tensor.role is Role.LIST_ATTR)
    return Program(
        name=operator.name,
        tensors={x.name: replace(x, mutable=x.name in findings.mutable) for x in tensors},
        symbols=tuple(var for var in scope.scalars.values() if var.kind is Kind.SIZE),
        attrs=tuple(scope.scalars.get(name, name) for name in operator.attrs),
        requires=tuple(scope.requires),
        stages=stages,
        schedule=schedule,
        variants=tuple(x for x in variants if x.column in (None, column.number)),
        words=scope.words,
    )


def interface_scope(
    operator: Operator, column: Column, reducers: Mapping[str, ReducerSpec]
) -> Scope:
    """The names that a column has before its formula starts."""
    double = DType.FLOAT64 in column.dtypes.values()
    scope = Scope(operator, reducers, Rules(DType.FLOAT64 if double else DType.FLOAT32))
    interface.declare_interface(scope, column)
    return scope


def _check_written(operator: Operator) -> None:
    report = Report()
    for name, spec in {**operator.tensors, **operator.locals}.items():
        if spec.shape is None:
            message = f"the shape of `{name}` is still to be written"
            help = "list its sizes, as in `[M, N]`, or write `[...]` for any shape"
            report.error("unwritten", message, spec.place["shape"].span, help)
    if operator.compute.value.strip() == UNWRITTEN:
        message = f"the formula of `{operator.name}` is still to be written"
        help = "assign each output, as in `y[i, j] = x[i, j] + 1`"
        report.error("unwritten", message, operator.compute.place.span, help)
    report.raise_errors()


def _declared_shapes(scope: Scope) -> dict[str, tuple[Expr, ...]]:
    shapes, report = {}, Report()
    for name, spec in scope.operator.locals.items():
        with report.catching():
            shapes[name] = interface.shape(scope, spec)
            for size, text in zip(shapes[name][spec.batched :], spec.shape or (), strict=True):
                if not polynomial(size).is_natural:
                    scope.require(
                        numbers.call(DType.BOOL, "ge", size, integer(0)),
                        f"the size `{text.value}` of `{name}` must not be negative",
                    )
    report.raise_errors()
    return shapes


def _check_sizes_reach_the_kernel(
    scope: Scope, declared: Mapping[str, tuple[Expr, ...]], report: Report
) -> None:
    """A kernel reads a size that only its caller works out from an axis that is stored whole."""
    operator = scope.operator
    arguments = [scope.tensors[name] for name in operator.tensors]
    passed = {
        x.shape[axis.axis] for x in arguments for axis in x.stored_axes if axis.part == "whole"
    }
    shapes = {**declared, **{tensor.name: tensor.shape for tensor in arguments}}
    for name, spec in {**operator.tensors, **operator.locals}.items():
        for size, text in zip(shapes[name][spec.batched :], spec.shape or (), strict=True):
            if size not in passed and is_callers_own(size):
                message = "a size with a reduction or a float power cannot reach the kernel here"
                help = "it must also be the size of an input's or output's axis that is not blocked"
                report.error("bad-shape", message, text.place.span, help)
