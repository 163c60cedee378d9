"""Random schedules of the idioms, held against the reference.

NPUGEN_SEEDS=0:500 draws so many schedules of each idiom. A failure prints the schedule.
"""

import functools

import numpy as np
import pytest
from kernels.formulas import BATCH
from kernels.idioms import IDIOMS, check_idiom
from kernels.trials import assert_close, draw_values
from lower.schedules import PLAIN_GENERAL, SIBLINGS, operator_of, program_of, random_plan, text_of
from support import seeds

from npugen.ir import evaluate
from npugen.ir.grid import Precision
from npugen.ir.reference import Evaluation
from npugen.loops.interpreter import Interpreter
from npugen.runtime.cpu import usable_targets
from npugen.runtime.targets import TARGETS

SEEDS = seeds("0:24:3")
ATTRS = {"stride": 1, "shift": 1, "scale": 2.0, "weights": [1, -2, 3]}
SIZES = [(4, 4, 4), (5, 2, 3), (2, 7, 1), (3, 1, 6), (2, 3, 4), (1, 2, 2), (1, 7, 9)]


@functools.cache
def call_of(name, sizes):
    """Inputs, and the reference's outputs or the kind of its error."""
    rng, bound = np.random.default_rng(0), dict(zip("ABC", sizes, strict=True)) | {BATCH: (2,)}
    tensors = operator_of(name).inputs
    inputs = {key: draw_values(tensor, bound, rng, False) for key, tensor in tensors.items()}
    try:
        return inputs, evaluate(program_of(name), inputs, ATTRS)
    except (ValueError, IndexError) as fault:
        return inputs, type(fault)


def is_interpreted(name, plan, sizes, seed):
    """False if the call is not one for this plan."""
    inputs, wanted = call_of(name, sizes)
    if wanted is ValueError:
        return False
    call = Evaluation(program_of(name), Precision())
    call.bind(inputs, ATTRS)
    interpreter = Interpreter(call, seed)
    if not all(map(interpreter.holds, plan.assumptions)):
        return False
    if wanted is IndexError:
        with pytest.raises(IndexError):
            interpreter.run(plan.body)
        return True
    for output, got in interpreter.run(plan.body).items():
        assert_close(output, got, wanted[output], operator_of(name).errors[output])
    return True


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (at % 4 > 0)) for at, x in enumerate(IDIOMS)],
)
def test_the_interpreter_agrees_with_the_reference(name):
    served = 0
    for seed in SEEDS:
        plan = random_plan(name, TARGETS[f"x86-64-v{2 + seed // SIBLINGS % 2}"], seed)
        sizes = SIZES[seed % 3 :] + SIZES[: seed % 3]
        try:
            served += any(is_interpreted(name, plan, each, seed) for each in sizes)
        except BaseException:
            print(seed, text_of(plan))
            raise
    assert served


@pytest.mark.parametrize("seed", SEEDS)
def test_the_interpreter_agrees_with_the_reference_where_order_matters(seed):
    print(operator_of(seed).text)
    for number in (0, SIBLINGS):
        print(text_of(plan := random_plan(seed, TARGETS["x86-64-v2"], number)))
        with np.errstate(all="ignore"):
            any(is_interpreted(seed, plan, sizes, seed) for sizes in SIZES[seed % 3 + 1 :])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_compiled_kernel_agrees_with_the_reference(seed, build_specs):
    name = list(IDIOMS)[seed * 7 % len(IDIOMS)]
    plan = random_plan(name, TARGETS[usable_targets()[0]], seed)
    schedule = "\n".join([IDIOMS[name].get("schedule", ""), text_of(plan), PLAIN_GENERAL])
    check_idiom(IDIOMS[name] | {"schedule": schedule.strip()}, build_specs, trials=12)
