"""Which formulas get cheaper arithmetic."""

import pytest
from lower.plans import main_nest

from npugen.ir.expr import Call, walk
from npugen.loops.blocks import nodes
from npugen.loops.nest import Load

ROWS = {"x": "float32 M, N", "z": "float32 M, N"}


def operations(compute, **outputs):
    nest = main_nest(compute, ROWS, {"y": "float32 M, N", **outputs})
    return {node.op for node in nodes(nest) if isinstance(node, Call)}


@pytest.mark.parametrize(
    ("peak", "term", "wanted"),
    [
        ("max(x[i, k] for k in N)", "x[i, j]", "exp_nonpositive"),
        ("max(x[i, k] * z[i, k] for k in N)", "x[i, j] * z[i, j]", "exp_nonpositive"),
        ("max(x[i, k] for k in range(0, N))", "x[i, j]", "exp_nonpositive"),
        ("max(x[i, k] for k in N)", "z[i, j]", "exp"),
        ("max(x[i, k] for k in N)", "2 * x[i, j]", "exp"),
        ("max(x[i, k] - 1 for k in N)", "x[i, j]", "exp"),
        ("max(x[i, k] for k in range(1, N))", "x[i, j]", "exp"),
        ("max(x[i, k] for k in N if z[i, k] > 0)", "x[i, j]", "exp"),
        ("min(x[i, k] for k in N)", "x[i, j]", "exp"),
    ],
)
def test_an_exponential_is_the_shorter_one_only_below_its_own_peak(peak, term, wanted):
    found = operations(f"peak[i] = {peak}\ny[i, j] = exp({term} - peak[i])")
    assert found & {"exp", "exp_nonpositive"} == {wanted}


def test_a_peak_that_is_stored_narrow_may_lie_below_its_terms():
    compute = "peak[i] = max(x[i, k] for k in N)\ny[i, j] = exp(x[i, j] - peak[i])"
    assert "exp_nonpositive" not in operations(compute, peak="bfloat16 M")


@pytest.mark.parametrize(
    ("exponent", "wanted"),
    [
        ("-abs(x[i, j])", "exp_nonpositive"),
        ("-0.5 * x[i, j] ** 2", "exp_nonpositive"),
        ("-x[i, j]", "exp"),
        ("-x[i, j] * z[i, j]", "exp"),
        ("-2 * -abs(x[i, j])", "exp"),
    ],
)
def test_an_exponent_may_be_negative_by_its_form(exponent, wanted):
    assert operations(f"y[i, j] = exp({exponent})") & {"exp", "exp_nonpositive"} == {wanted}


@pytest.mark.parametrize(
    ("quotient", "wanted"),
    [
        ("x[i, j] / 10", {"div_by", "div"}),
        ("x[i, j] / z[i, 0]", {"div_by", "div"}),
        ("x[i, j] / 8", set()),
        ("x[i, j] / z[i, j]", {"div"}),
    ],
)
def test_a_divisor_that_stays_the_same_is_inverted_once(quotient, wanted):
    assert operations(f"y[i, j] = {quotient}") & {"div", "div_by"} == wanted


@pytest.mark.parametrize(
    "value",
    [
        "a[i, j] * b[i, j] + 3",
        "(a[i, j] - zero) * 0.5",
        "(a[i, j] - zero) * (b[i, j] - zero) >> 4",
        "a[i, j // 2] >> 4 * (j % 2) & 15",
        "(a[i, j] + b[i, j]) / 3",
        "sum(a[i, k] for k in range(9)) / 9",
    ],
)
def test_narrow_integers_stay_in_32_bit_lanes(value):
    inputs, attrs = {"a": "uint8 M, N", "b": "int8 M, N"}, {"zero": {"type": "int"}}
    nest = main_nest(f"y[i, j] = {value}", inputs, {"y": "float32 M, N"}, attrs=attrs)
    on_data = [x for x in nodes(nest) if any(isinstance(part, Load) for part in walk([x]))]
    assert {node.dtype.itemsize for node in on_data} == {4}
