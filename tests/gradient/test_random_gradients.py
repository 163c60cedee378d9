"""The gradients of random formulas, against finite differences. NPUGEN_SEEDS picks the seeds."""

import numpy as np
import pytest
from kernels.formulas import BATCH, REDUCERS
from kernels.operators import Stages, random_operator
from kernels.sequences import Sequences
from kernels.trials import as_tuple, draw_values
from support import seeds

import npugen
from npugen.build import build
from npugen.gradient.link import with_gradients
from npugen.ir import compile_program, evaluate
from npugen.runtime.dtypes import DType
from npugen.spec import Report, Specs, specs_from_text
from npugen.workflows.differences import GradientCheck, gradient_column
from npugen.workflows.samples import Case

SEEDS = seeds("0:5")
# How a formula may have no gradient. Any other diagnostic is a fault.
REFUSALS = ("can have a gradient", "no float output", "nothing says how", "only if they add")


def differentiable(seed):
    for attempt in range(100):
        drawn = random_operator(100 * seed + attempt, (Stages, Sequences)[seed % 2])
        report, text = Report(), drawn.text.replace("op: drawn", "op: drawn\ngrad: true")
        specs = with_gradients(specs_from_text(f"{text}\n---\n{REDUCERS}"), report)
        if not report.errors:
            print(text, specs.operators["drawn_grad"].place.source.text, sep="\n---\n")
            return drawn, specs
        assert any(words in report.errors[0].message for words in REFUSALS), f"{report.errors[0]}"
    raise AssertionError("no formula had a gradient")


def draw_case(drawn, operator, rng, most):
    """Floats are off the whole numbers, where the formulas have their kinks."""
    sizes = {symbol: int(rng.integers(1, min(most, drawn.sizes[symbol]) + 1)) for symbol in "ABC"}
    sizes[BATCH], inputs = [(), (2,), (2, 3)][rng.integers(3)], {}
    for name, tensor in drawn.inputs.items():
        values = inputs[name] = draw_values(tensor, sizes, rng, special=False)
        if DType(tensor.dtype).is_float:
            inputs[name] = np.array(0.4 * values + rng.normal(0, 0.3, values.shape), values.dtype)
    attrs = {"stride": int(rng.integers(1, 4)), "shift": int(rng.integers(-2, 3))}
    attrs |= {"scale": float(rng.integers(1, 4)), "weights": rng.integers(-4, 5, 3).tolist()}
    return Case(operator, operator.columns[0], inputs, attrs)


def calls(drawn, specs, rng, sizes):
    """Each case that the operator accepts, with its outputs."""
    operator = specs.operators["drawn"]
    program = compile_program(operator, operator.columns[0], specs.reducers)
    for most in sizes:
        case = draw_case(drawn, operator, rng, most)
        try:
            yield case, evaluate(program, case.inputs, case.attrs)
        except (IndexError, ValueError):
            continue


def untied(case, rng):
    """In float64, without the ties that narrow floats have."""
    floats = (name for name in case.inputs if case.column.dtypes[name].is_float)
    inputs = {
        x: np.asarray(case.inputs[x] + rng.normal(0, 0.01, case.inputs[x].shape)) for x in floats
    }
    return Case(case.operator, case.column, case.inputs | inputs, case.attrs)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_gradient_agrees_with_finite_differences(seed):
    (drawn, specs), rng = differentiable(seed), np.random.default_rng(seed)
    operator = specs.operators["drawn"]
    check = GradientCheck(operator, operator.columns[0], specs.reducers)
    for case, _ in calls(drawn, specs, rng, (2, 4, 4, 6)):
        failures = check.run(untied(case, rng), rng).failures
        assert not failures, f"{failures[0]}, for {case}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_the_kernel_of_a_random_gradient_agrees_with_its_formula(seed, tmp_path):
    seed += seed // 4 % 2
    (drawn, specs), rng = differentiable(seed), np.random.default_rng(seed)
    operator = specs.operators["drawn"]
    backward, column = operator.backward, gradient_column(operator, operator.columns[0])
    build(Specs({"drawn_grad": backward.operator}, specs.reducers), tmp_path, jobs=1)
    kernel, program = npugen.load(tmp_path).drawn_grad, compile_program(backward.operator, column)
    for case, outputs in calls(drawn, specs, rng, (3, 5, 9, 18)):
        weights = [
            rng.normal(size=outputs[x].shape).astype(outputs[x].dtype) for x in backward.outputs
        ]
        values = [*case.inputs.values(), *weights, *(outputs[x] for x in backward.saved)]
        inputs = dict(zip(backward.operator.inputs, values, strict=True))
        found = as_tuple(kernel(**Case(backward.operator, column, inputs, case.attrs).arguments()))
        for got, wanted in zip(found, evaluate(program, inputs, case.attrs).values(), strict=True):
            got, error = npugen.from_format(got), 1e-4 if wanted.itemsize > 2 else 1e-2
            scale = np.abs(np.nan_to_num(wanted.astype(float), posinf=0, neginf=0)).max(initial=1)
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), 0, error * scale)
