"""The operators of idioms.yaml against the reference, at random sizes and strides."""

import pytest
from kernels.idioms import IDIOMS, check_idiom


@pytest.mark.slow
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_agrees_with_the_reference(build_specs, name):
    check_idiom(IDIOMS[name], build_specs, trials=30)
