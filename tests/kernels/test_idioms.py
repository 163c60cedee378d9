"""The operators of idioms.yaml against the reference, at random sizes and strides."""

from pathlib import Path

import pytest
import yaml
from kernels.idioms import check_idiom

IDIOMS = yaml.safe_load(Path(__file__).with_name("idioms.yaml").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_agrees_with_the_reference(build_specs, name):
    check_idiom(IDIOMS[name], build_specs, trials=30)
