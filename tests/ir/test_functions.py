"""The functions that others spell out, against NumPy."""

import numpy as np
import pytest
from formulas import elementwise
from numpy.testing import assert_allclose, assert_array_equal

FLOATS = np.float32([-np.inf, -100, -2.5, -1e-9, -0.0, 0, 0.3, 7, 100, 1e30, np.inf, np.nan])
INTEGERS = np.int32([-(2**31), -7, -1, 0, 1, 6, 2**31 - 1])


@pytest.mark.parametrize("name", ["sign", "trunc", "isinf", "isfinite"])
@pytest.mark.parametrize("x", [FLOATS, INTEGERS])
def test_exact_functions(name, x):
    assert_array_equal(elementwise(f"{name}(x[i])", "float64", x=x), getattr(np, name)(x))


@pytest.mark.parametrize("values", [FLOATS, INTEGERS])
def test_fmod_has_the_sign_of_its_dividend(values):
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        assert_array_equal(elementwise("fmod(a[i], b[i])", "float64", a=a, b=b), np.fmod(a, b))


def test_activations_hold_in_their_tails():
    x = FLOATS[1:].astype(float)
    with np.errstate(all="ignore"):
        expected = {
            "relu": np.maximum(x, 0),
            "softplus": np.logaddexp(x, 0),
            "silu": x / (1 + np.exp(-x)),
        }
    for name, values in expected.items():
        assert_allclose(elementwise(f"{name}(x[i])", "float64", x=x), values, 1e-14)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_popcount_counts_the_bits_as_they_are_stored(dtype):
    x = INTEGERS.astype(dtype)
    expected = np.unpackbits(x.view(np.uint8)).reshape(len(x), -1).sum(1)
    assert_array_equal(elementwise("popcount(x[i])", "int64", x=x), expected)
