import functools
from dataclasses import replace

import numpy as np
import pytest

from npugen.resources import OPS
from npugen.spec import Specs, load_specs


@pytest.fixture(scope="session")
def first_column(build_specs):
    """A bundled operator by name. Only its first column is built, which saves compiling."""
    specs = functools.cache(lambda: load_specs([OPS]))

    def build(name):
        operator = specs().operators[name]
        operators = {name: replace(operator, columns=operator.columns[:1])}
        return build_specs(
            Specs(operators, specs().reducers), ("first column", name), gradients=False
        )[name]

    return build


@pytest.fixture(scope="session")
def kernel(build_text):
    """`kernel(inputs, outputs, *lines, more="")`, with tensors as `{"x": "int32[M, N] NHWC"}`."""

    def tensors(described):
        for name, text in described.items():
            dtype, _, rest = text.partition("[")
            shape, _, format = rest.rpartition("]")
            yield f"  {name}: {{shape: [{shape}], dtype: {dtype}, format: {format or 'ND'}}}"

    def build(inputs, outputs, *lines, more=""):
        head = ["op: tried", "inputs:", *tensors(inputs), "outputs:", *tensors(outputs)]
        return build_text("\n".join([*head, "compute: |", *(f"  {x}" for x in lines), more])).tried

    return build


@pytest.fixture
def rng():
    return np.random.default_rng(0)
