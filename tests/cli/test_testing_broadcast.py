"""`npugen test` also draws calls in which inputs broadcast."""

import numpy as np
from formulas import spec_text

from npugen.spec import specs_from_text
from npugen.workflows.testing import CheckOptions, ColumnTest

INPUT = {"shape": ["...", "M", "N"], "dtype": "int32", "broadcast": True}
SPECS = specs_from_text(
    spec_text(
        "y[..., i, j] = a[..., i, j] + b[..., i, j]",
        {"a": INPUT, "b": INPUT},
        {"y": "int32 ..., M, N"},
        requires=["N != 1"],
    )
)


def failures_of(kernel):
    operator = SPECS.operators["f"]
    return ColumnTest(kernel, operator, operator.columns[0], SPECS, CheckOptions()).run().failures


def test_inputs_get_axes_of_1_and_lose_leading_ones():
    shapes = []

    def kernel(a, b, out):
        shapes.append((a.shape, b.shape))
        np.add(a, b, out=out)

    assert not failures_of(kernel)
    assert any(a[-1:] != b[-1:] for a, b in shapes)
    assert any(len(a) != len(b) for a, b in shapes)


def test_a_kernel_that_broadcasts_wrongly_fails():
    def kernel(a, b, out):
        np.add(np.resize(a, out.shape), np.resize(b, out.shape), out=out)

    assert failures_of(kernel)
