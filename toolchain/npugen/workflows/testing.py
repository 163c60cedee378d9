"""Holds each column's kernel against the reference, the spec's examples or a user's function."""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import npugen
from npugen.build import build
from npugen.ir import compile_program, evaluate
from npugen.ir.numerics import Array
from npugen.runtime.errors import NpugenError
from npugen.spec import Column, Operator, Specs
from npugen.workflows.differences import GradientCheck, gradient_column
from npugen.workflows.examples import example_case, rounded, written_precision
from npugen.workflows.oracle import Oracle
from npugen.workflows.samples import Case, Sampler
from npugen.workflows.tolerance import Expectation, distance_between

# A size for long loops, and a count of elements that brings in threads.
_LONG, _MANY = 1031, 300_000
# So few elements that a small step seldom crosses a kink.
_FEW = 300
# What the reference gets through in about a second.
_STEPS = 5_000_000


@dataclass(frozen=True)
class CheckOptions:
    """`rtol` and `atol` are allowed on top of rounding."""

    cases: int = 12
    seed: int = 0
    against: Oracle | None = None
    rtol: float = 0
    atol: float = 0


@dataclass
class Outcome:
    """`cases`, `examples` and `slopes` count those whose results were compared."""

    operator: Operator
    column: Column
    cases: int = 0
    examples: int = 0
    slopes: int = 0
    failures: list[str] = field(default_factory=list)


def check_kernels(
    specs: Specs,
    settings: CheckOptions,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Outcome]:
    """Builds in a temporary folder. Compiling and testing each count as half of the progress."""
    columns = [(op, column) for op in specs.operators.values() for column in op.columns]
    outcomes: list[Outcome] = []
    with tempfile.TemporaryDirectory(prefix="npugen-test-") as folder:
        build(
            specs, folder, gradients=False, progress=lambda done, total: progress(done, 2 * total)
        )
        library = npugen.load(folder)
        for operator, column in columns:
            test = ColumnTest(library[operator.name], operator, column, specs, settings)
            outcomes.append(test.run())
            progress(len(columns) + len(outcomes), 2 * len(columns))
    return outcomes


class ColumnTest:
    """`kernel` is the built operator."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        operator: Operator,
        column: Column,
        specs: Specs,
        settings: CheckOptions,
    ) -> None:
        self.kernel, self.operator, self.column = kernel, operator, column
        self.specs, self.settings = specs, settings
        self.sampler = Sampler(operator, column, specs.reducers)
        self.outcome = Outcome(operator, column)

    def run(self) -> Outcome:
        self._run_examples()
        failures = self.outcome.failures
        try:
            for number, case in enumerate(self._cases()):
                if failure := self._check(case, strided=number % 3 == 2):
                    failures.append(f"{failure}, for {case}")
                    break
            self._check_gradient()
        except NpugenError as fault:
            failures.append(str(fault))
        if not self.outcome.cases and not failures:
            failures.append(
                "every sampled input is read out of range; guard the read, or say what is valid "
                "with `sample: {range: [0, N]}` or `requires`"
            )
        return self.outcome

    def _run_examples(self) -> None:
        operator, reducers = self.operator, self.specs.reducers
        for number, example in enumerate(operator.examples, 1):
            if not (found := example_case(operator, self.column, example)):
                continue
            written, outputs = found
            case = rounded(written)
            exactly = compile_program(operator, self.column.in_float64(), reducers)
            try:
                expectation = self._expectation(case)
                actual = self._call(case, expectation, strided=False)
                exact = evaluate(exactly, operator.input_defaults | written.inputs, written.attrs)
            except (ValueError, IndexError, TypeError, OverflowError) as fault:
                failures: list[str | None] = [f"it raises {type(fault).__name__}: {fault}"]
            else:
                failures = []
                for name, expected in outputs.items():
                    # The column's dtypes account for as much as the reference loses in them.
                    lost = distance_between(expectation.outputs[name], exact[name])
                    slack = np.nan_to_num(lost, posinf=0)
                    if expected.shape == slack.shape:
                        slack = slack + written_precision(expected) + self._slack(expected)
                    failures.append(expectation.mismatch(name, actual[name], expected, slack))
            self.outcome.examples += 1
            where = f"example {number}" + (f" ({span})" if (span := example.place.span) else "")
            self.outcome.failures += [f"{where}: {failure}" for failure in failures if failure]

    def _check_gradient(self) -> None:
        if not gradient_column(self.operator, self.column):
            return
        check, random = (
            GradientCheck(self.operator, self.column, self.specs.reducers),
            self._random(),
        )
        for _ in range(-(-self.settings.cases // 4)):
            case = self.sampler.draw(random, elements=_FEW, steps=_STEPS / 50)
            with suppress(IndexError):
                findings = check.run(case, random)
                self.outcome.slopes += len(findings.checked)
                self.outcome.failures += [f"{failure}, for {case}" for failure in findings.failures]

    def _random(self) -> np.random.Generator:
        name = zlib.crc32(self.operator.name.encode())
        return np.random.default_rng([self.settings.seed, name, self.column.number])

    def _cases(self) -> Iterator[Case]:
        operator, settings, random = self.operator, self.settings, self._random()
        symbols = [symbol.name for symbol in self.sampler.program.symbols]
        oracle = settings.against
        pinned = {
            name: default
            for name, default in operator.attr_defaults.items()
            if oracle and not oracle.takes_attribute(name)
        }
        yield self.sampler.draw(random, attrs=operator.attr_defaults, steps=_STEPS)
        for number in range(1, settings.cases):
            options: dict[str, Any] = {"attrs": pinned, "steps": _STEPS}
            # Each size takes its turn at being long, and at being 0.
            turn = symbols[-1 - number // 4 % len(symbols)] if symbols else None
            if number % 4 == 1:
                options |= {"near": {turn: _LONG}} if turn else {"batch": (_LONG,)}
            elif number % 4 == 3 and not oracle:
                options |= {"near": {turn: 0}} if turn else {"batch": (0,)}
            elif number % 8 == 4:
                options |= {"elements": _MANY, "batch": (3, 97 if symbols else _MANY // 3)}
            with suppress(NpugenError):
                yield (case := self.sampler.draw(random, **options))
                if any(spec.broadcast for spec in operator.inputs.values()):
                    yield case.broadcast(random)

    def _check(self, case: Case, strided: bool) -> str | None:
        if oracle := self.settings.against:
            case = replace(
                case, inputs={n: case.inputs[n] for n in oracle.inputs_taken(case.operator)}
            )
        expectation = self._expectation(case)
        try:
            expected = expectation.outputs
        except IndexError:
            return self._check_refused(case)
        try:
            actual = self._call(case, expectation, strided)
        except (ValueError, IndexError) as fault:
            return f"the kernel raises {type(fault).__name__}: {fault}"
        self.outcome.cases += 1
        for name, wanted in (oracle.outputs(case) if oracle else expected).items():
            if failure := expectation.mismatch(name, actual[name], wanted, self._slack(wanted)):
                return failure
        return None

    def _check_refused(self, case: Case) -> str | None:
        with suppress(IndexError):
            self.kernel(**case.arguments())
            return "the kernel raises no IndexError for a read out of range"
        return None

    def _expectation(self, case: Case) -> Expectation:
        inputs = self.operator.input_defaults | case.inputs
        return Expectation(self.sampler.program, inputs, case.attrs)

    def _slack(self, expected: Array) -> Any:
        size = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
        return self.settings.atol + self.settings.rtol * size

    def _call(self, case: Case, expectation: Expectation, strided: bool) -> dict[str, Array]:
        """Passing `out` picks the column even where only its outputs set it apart."""
        if strided:
            case = replace(case, inputs={name: _spread(x) for name, x in case.inputs.items()})
        outputs = {name: case.stored(name, _unlike(y)) for name, y in expectation.outputs.items()}
        out = tuple(outputs.values())
        self.kernel(**case.arguments(), out=out if len(out) > 1 else out[0])
        return {name: case.logical(name, stored) for name, stored in outputs.items()}


def _spread(array: Array) -> Array:
    """The same values, transposed in memory and with gaps between them."""
    spread = np.zeros((*array.shape[::-1], 2), array.dtype)[..., 0].T
    spread[...] = array
    return spread


def _unlike(expected: Array) -> Array:
    """An array in which any element that is not written shows."""
    if expected.dtype.kind in "iub":
        return np.array(~expected)
    return np.where(np.isnan(expected.astype(np.float32)), 0, np.nan).astype(expected.dtype)
