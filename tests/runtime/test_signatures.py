"""Strings, axis attributes, optional outputs and updates in place."""

import resource

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.slow

SIGNATURES = """
op: step
inputs:
  table: {shape: [V, D], dtype: float32}
  ids: {shape: [E], dtype: int64}
  rows: {shape: [E, D], dtype: table}
  gain: {shape: [], dtype: table, optional: true}
outputs:
  y: {updates: table}
  total: {shape: [E], dtype: table, optional: true}
attrs:
  mode: {type: string, choices: [add, "größer"], default: add}
  note: {type: string, default: ""}
compute: |
  new[e, d] = rows[e, d] + (100 if note == "large" else 0) if gain is None else gain * rows[e, d]
  y[ids[e], d] = y[ids[e], d] + new[e, d] if mode == "add" else max(y[ids[e], d], new[e, d])
  total[e] = sum(rows[e, d] for d in D)
---
op: ends
inputs:
  x: {shape: [..., N], dtype: int32}
  w: {shape: [..., N], dtype: x}
outputs:
  y: {shape: [..., K], dtype: x}
  total: {shape: [...], dtype: x}
attrs:
  axis: {type: axis, of: [N, K], default: -1}
  K: {type: int, default: 2}
compute: |
  y[..., j] = x[..., j * (N - 1)]
  total[...] = sum(x[..., k] * w[..., k] for k in N)
"""


@pytest.fixture(scope="module")
def lib(build_text):
    return build_text(SIGNATURES)


def step_arguments():
    return np.float32([[5], [0], [1]]), np.array([0, 2, 0]), np.float32([[1], [2], [3]])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [9, 0, 3]),
        ({"mode": "größer"}, [5, 0, 2]),
        ({"note": "large"}, [209, 0, 103]),
        ({"note": "any other"}, [9, 0, 3]),
        ({"gain": np.float32(0)}, [5, 0, 1]),
    ],
)
def test_strings_and_inputs_that_are_left_out(lib, keys, expected):
    table, *others = step_arguments()
    assert lib.step(table, *others, **keys)[0].ravel().tolist() == expected
    assert table.ravel().tolist() == [5, 0, 1]


def test_a_bad_string_is_refused(lib):
    with pytest.raises(ValueError, match="'mode' must be 'add' or 'größer'"):
        lib.step(*step_arguments(), mode="Add")
    with pytest.raises(TypeError, match="'mode' must be a string"):
        lib.step(*step_arguments(), mode=0)


def test_only_an_optional_output_may_be_left_out(lib):
    y, total = lib.step(*step_arguments(), out=(None, False))
    assert (y.ravel().tolist(), total) == ([9, 0, 3], None)
    with pytest.raises(TypeError, match="'y' is not optional"):
        lib.step(*step_arguments(), out=(False, None))


def test_an_update_in_place_touches_only_its_own_pages(lib):
    table, rows = np.zeros((1 << 16, 1024), "f4"), np.ones((2, 1024), "f4")
    lib.step(table[:4], np.array([1, 1]), rows)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    y, _ = lib.step(table, np.array([7, 7]), rows, out=(table, False))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 64
    assert y is table
    assert table[6:9, 0].tolist() == [0, 2, 0]


def test_an_update_in_place_reads_other_views_of_its_tensor_as_they_were(lib):
    table, ids, _ = step_arguments()
    lib.step(table, ids, table[::-1], out=(table, None))
    assert table.ravel().tolist() == [11, 0, 1]
    table, ids, rows = step_arguments()
    lib.step(table, ids, rows, out=(table[::-1], None))
    assert table.ravel().tolist() == [3, 0, 9]


def test_a_bad_subscript_leaves_a_tensor_that_is_updated_in_place_as_it_was(lib):
    table, _, rows = step_arguments()
    with pytest.raises(IndexError, match="it is 3, from `ids`"):
        lib.step(table, np.array([0, 1, 3]), rows, out=(table, None))
    assert table.ravel().tolist() == [5, 0, 1]


@pytest.mark.parametrize("axis", range(-3, 3))
def test_an_axis_attribute_places_the_axis_in_inputs_and_outputs(lib, axis):
    x = np.random.default_rng(0).integers(-9, 9, (3, 17, 5), "i4")
    weights = np.arange(x.shape[axis], dtype="i4")
    y, total = lib.ends(x, weights, axis=axis)
    assert_array_equal(y, x.take([0, -1], axis))
    assert_array_equal(total, np.tensordot(x, weights, (axis, 0)))


def test_errors_count_axes_as_the_caller_does(lib):
    x = np.zeros((3, 4, 5), "i4")
    with pytest.raises(ValueError, match="'axis' is 3, for a tensor of 3 axes"):
        lib.ends(x, x, axis=3)
    with pytest.raises(ValueError, match=r"\(3, 2, 5\), but its axis 1 .* \(from axis 1 of 'x'\)"):
        lib.ends(x, x[:, :2], axis=1)


def test_a_build_that_older_runtimes_would_misread_says_so(lib):
    assert lib.build_folder.manifest["version"] == 3
