"""Random formulas, shapes, strides, dtypes, formats and schedules: kernel against reference.

NPUGEN_SEEDS=100:5000 runs that range of seeds. A failure prints the spec and the calls.
"""

import pytest
from kernels.idioms import check_idiom
from kernels.operators import block, compiled, random_operator
from kernels.products import random_product
from kernels.siblings import random_siblings
from kernels.trials import check_calls
from lower.schedules import PLAIN_GENERAL, operator_of, program_of, random_plan, text_of
from support import seeds

import npugen
from npugen.build import build
from npugen.runtime.cpu import usable_targets
from npugen.runtime.targets import TARGETS

SEEDS = seeds("0:5")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_operator_agrees_with_the_reference(seed, tmp_path):
    drawn = random_operator(seed)
    print(drawn.text)
    specs, program = compiled(drawn.text)
    build(specs, tmp_path / "generated")
    check_calls(drawn, npugen.load(tmp_path / "generated").drawn, program, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_operator_in_which_order_matters(seed, tmp_path):
    """One in four has the usual variants. The others have a random schedule in their place."""
    drawn = operator_of(seed)
    text, program = drawn.text, program_of(seed)
    if seed % 4:
        plan = random_plan(seed, TARGETS[usable_targets()[0]], 0)
        lines = [
            *map(str, program.schedule),
            *text_of(plan).split("\n"),
            *PLAIN_GENERAL.split("\n"),
        ]
        text = text.partition("schedule: |")[0] + block("schedule", lines)
    print(text)
    build(compiled(text)[0], tmp_path / "generated", jobs=1)
    check_calls(drawn, npugen.load(tmp_path / "generated").drawn, program, seed, trials=10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_stages_over_one_tensor_agree_with_the_reference(seed, build_specs):
    check_idiom(random_siblings(seed), build_specs, trials=12)


@pytest.mark.slow
@pytest.mark.each_toolchain
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_random_contraction_agrees_with_the_reference(seed, build_specs):
    check_idiom(random_product(seed), build_specs, trials=22)
