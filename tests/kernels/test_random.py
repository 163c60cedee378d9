"""Random formulas, shapes, strides, dtypes, formats and schedules: kernel against reference.

NPUGEN_SEEDS=100:5000 runs that range of seeds. A failure prints the spec and the calls.
"""

import os

import pytest
from kernels.idioms import check_idiom
from kernels.operators import compiled, random_operator
from kernels.siblings import random_siblings
from kernels.trials import check_calls

import npugen
from npugen.build import build

SEEDS = range(*map(int, os.environ.get("NPUGEN_SEEDS", "0:5").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_operator_agrees_with_the_reference(seed, tmp_path):
    drawn = random_operator(seed)
    print(drawn.text)
    specs, program = compiled(drawn.text)
    build(specs, tmp_path / "generated")
    check_calls(drawn, npugen.load(tmp_path / "generated").drawn, program, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_stages_over_one_tensor_agree_with_the_reference(seed, build_specs):
    check_idiom(random_siblings(seed), build_specs, trials=12)
