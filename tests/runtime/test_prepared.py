"""`prepare` fixes weights, so that a kernel may keep what it derives from them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from formulas import spec_text
from kernels.contractions import linear, whole
from numpy.testing import assert_array_equal

rng = np.random.default_rng(0)
X, WEIGHT = whole(rng, 40, 50), whole(rng, 70, 50)


@pytest.fixture(scope="module")
def scaled(build_text):
    compute = "y[m, n] = sum(x[m, k] * (w[n, k] * gain) for k in K)"
    inputs, attrs = {"x": "float32 M, K", "w": "float32 N, K"}, {"type": "float", "default": 1}
    return build_text(spec_text(compute, inputs, {"y": "float32 M, N"}, attrs={"gain": attrs})).f


def test_a_change_to_the_array_reaches_only_later_preparations(scaled):
    weight = WEIGHT.copy()
    first = scaled.prepare(w=weight, gain=2.0)
    for _ in range(2):
        weight += 1
        assert_array_equal(first(X), 2 * linear(X, WEIGHT))
        assert_array_equal(scaled.prepare(w=weight)(X), linear(X, weight))
        assert_array_equal(scaled(X, weight), linear(X, weight))


def test_the_first_calls_may_come_at_once_and_in_any_size(scaled):
    prepared, sizes = scaled.prepare(w=WEIGHT), [40, 0, 1, 17] * 4
    with ThreadPoolExecutor(4) as pool:
        for rows, result in zip(sizes, pool.map(lambda n: prepared(X[:n]), sizes), strict=True):
            assert_array_equal(result, linear(X[:rows], WEIGHT))


def test_fixing_the_data_keeps_nothing_of_the_weights(scaled):
    prepared = scaled.prepare(x=X)
    for weight in (WEIGHT, -WEIGHT):
        assert_array_equal(prepared(w=weight), linear(X, weight))


def test_what_is_fixed_cannot_be_passed_again(scaled):
    prepared = scaled.prepare(w=WEIGHT)
    for name, value in (("w", WEIGHT), ("gain", 2.0)):
        with pytest.raises(TypeError, match=f"'{name}' is fixed"):
            prepared(X, **{name: value})
    with pytest.raises(TypeError, match="'w'"):
        prepared(X, WEIGHT)
    with pytest.raises(TypeError, match="unexpected argument 'weight'"):
        scaled.prepare(weight=WEIGHT)


def test_it_pickles_with_its_weights(scaled):
    again = pickle.loads(pickle.dumps(scaled.prepare(w=WEIGHT, gain=3.0)))
    assert_array_equal(again(X), 3 * linear(X, WEIGHT))


NARROW = """
op: narrow
inputs:
  x: {shape: [M, K], dtype: float32}
  w: {shape: [K, N], dtype: [float16, bfloat16]}
outputs: {y: {shape: [M, N], dtype: x}}
compute: y[i, j] = sum(x[i, k] * w[k, j] for k in K)
"""


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 300, 64), (3, 2100, 1100), (13, 77, 89), (600, 9, 17)]
)
def test_16_bit_weights_are_multiplied_from_their_panels(build_text, dtype, m, k, n):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-4, 5, (m, k)).astype("f4"), rng.integers(-4, 5, (k, n))
    prepared = build_text(NARROW).narrow.prepare(w=w.astype(dtype))
    for _ in range(2):
        assert_array_equal(prepared(x), x @ w)
