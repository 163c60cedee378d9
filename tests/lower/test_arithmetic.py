"""Which formulas get cheaper arithmetic."""

import pytest
from lower.plans import main_nest

from npugen.ir.expr import Call
from npugen.lower.blocks import nodes

ROWS = {"x": "float32 M, N", "z": "float32 M, N"}


def operations(compute, **outputs):
    nest = main_nest(compute, ROWS, {"y": "float32 M, N", **outputs})
    return {node.op for node in nodes(nest) if isinstance(node, Call)}


@pytest.mark.parametrize(
    ("peak", "term", "wanted"),
    [
        ("max(x[i, k] for k in N)", "x[i, j]", "decay"),
        ("max(x[i, k] * z[i, k] for k in N)", "x[i, j] * z[i, j]", "decay"),
        ("max(x[i, k] for k in range(0, N))", "x[i, j]", "decay"),
        ("max(x[i, k] for k in N)", "z[i, j]", "exp"),
        ("max(x[i, k] for k in N)", "2 * x[i, j]", "exp"),
        ("max(x[i, k] - 1 for k in N)", "x[i, j]", "exp"),
        ("max(x[i, k] for k in range(1, N))", "x[i, j]", "exp"),
        ("max(x[i, k] for k in N if z[i, k] > 0)", "x[i, j]", "exp"),
        ("min(x[i, k] for k in N)", "x[i, j]", "exp"),
    ],
)
def test_an_exponential_is_a_decay_only_below_its_own_peak(peak, term, wanted):
    found = operations(f"peak[i] = {peak}\ny[i, j] = exp({term} - peak[i])")
    assert found & {"exp", "decay"} == {wanted}


def test_a_peak_that_is_stored_narrow_may_lie_below_its_terms():
    compute = "peak[i] = max(x[i, k] for k in N)\ny[i, j] = exp(x[i, j] - peak[i])"
    assert "decay" not in operations(compute, peak="bfloat16 M")


@pytest.mark.parametrize(
    ("exponent", "wanted"),
    [
        ("-abs(x[i, j])", "decay"),
        ("-0.5 * x[i, j] ** 2", "decay"),
        ("-x[i, j]", "exp"),
        ("-x[i, j] * z[i, j]", "exp"),
        ("-2 * -abs(x[i, j])", "exp"),
    ],
)
def test_an_exponent_may_be_negative_by_its_form(exponent, wanted):
    assert operations(f"y[i, j] = exp({exponent})") & {"exp", "decay"} == {wanted}


@pytest.mark.parametrize(
    ("compute", "is_fused"),
    [
        ("y[i, j] = x[i, j] * 3 + z[i, j]", True),
        ("y[i, j] = 1 + x[i, j] * z[i, j]", True),
        ("y[i, j] = float64(x[i, j]) * 3 + z[i, j]", False),
        ("y[i, j] = x[i, j] * 3 - z[i, j]", False),
        ("y[i, j] = x[i, j] * 3 + -z[i, j]", False),
        ("t[i, j] = x[i, j] * 3\ny[i, j] = t[i, j] + z[i, j]", False),
        ("t[i, j] = x[i, j] * 3 + z[i, j]\ny[i, j] = 1 if t[i, j] > 0 else 0", False),
    ],
)
def test_a_product_is_fused_only_into_a_smooth_sum_of_its_own_stage(compute, is_fused):
    assert ("fma" in operations(compute)) == is_fused
