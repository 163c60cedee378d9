"""Inputs with gaps along their last axis, which a kernel copies before it starts."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

pytestmark = [pytest.mark.slow, pytest.mark.each_toolchain]

RNG = np.random.default_rng(0)
VIEWS = {
    "fortran": np.asfortranarray,
    "last two swapped": lambda x: np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2),
    "sliced": lambda x: np.repeat(x, 3, axis=2)[:, :, ::3],
    "reversed": lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "broadcast first": lambda x: np.broadcast_to(np.asfortranarray(x[0]), x.shape),
    "broadcast last": lambda x: np.broadcast_to(x[:, :, :1], x.shape),
    "overlapping": lambda x: as_strided(np.tile(x, 2), x.shape, [x.itemsize * 2] * 3),
}
DTYPES = {"a": "uint8", "b": "int16", "c": "float32", "d": "float64"}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "shape", [(3, 37, 45), (2, 3, 2100), (70, 33, 67), (1500, 2, 1), (1, 1, 3000)]
)
def test_a_copy_of_each_width_has_the_inputs_values(kernel, view, shape):
    shifted = kernel(
        {name: f"{dtype}[L, M, N]" for name, dtype in DTYPES.items()},
        {"y": "float64[L, M, N]"},
        "y[i, j, k] = a[i, j, k] + 100 * b[i, j, k] + 1e4 * c[i, j, k] + 1e6 * d[i, j, k]",
    )
    a, b, c, d = (VIEWS[view](RNG.integers(0, 100, shape).astype(x)) for x in DTYPES.values())
    expected = a + 100.0 * b + 1e4 * c.astype(float) + 1e6 * d
    np.testing.assert_array_equal(shifted(a, b, c, d), expected)


def test_a_table_too_large_to_copy_is_read_in_place(kernel):
    pick = kernel(
        {"x": "float32[M, N]", "at": "int64[K]"}, {"y": "float32[K]"}, "y[k] = x[at[k], k]"
    )
    line = np.arange(2**22, dtype=np.float32)
    table = as_strided(line, (2**20, 2**20), (4, 8))
    assert pick(table, np.array([5, 2**19, 7])).tolist() == [5, 2**19 + 2, 11]


@pytest.mark.parametrize("shape", [(5, 7, 900, 3), (3, 2, 70_000, 2), (2, 1, 3, 1100)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (0, 2, 3, 1), (1, 3, 0, 2)])
def test_records_and_any_order_of_axes_are_copied(kernel, shape, order):
    plus = kernel(
        {"x": "int16[A, B, C, D]"}, {"y": "int32[A, B, C, D]"}, "y[a, b, c, d] = x[a, b, c, d] + d"
    )
    stored = RNG.integers(-999, 999, [shape[at] + 1 for at in order], np.int16)
    x = stored.transpose(np.argsort(order))[1:, :-1, 1:, :-1]
    np.testing.assert_array_equal(plus(x), x + np.arange(shape[-1]))
