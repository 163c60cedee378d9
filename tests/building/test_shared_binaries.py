"""The worked tables: which binaries are on disk, and which column runs which."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import ROOT

import npugen

TABLES = (ROOT / "tests" / "specs" / "bin_query.yaml").read_text()
FOUR = ("NC", "NCHW", "NHWC", "ND")
# Each operator's input formats, the binary of each column, its dtype, and what it computes.
CASES = {
    "widen_a": (FOUR, [1, 1, 3, 2], np.float16, lambda x: x.astype(np.float32)),
    "widen_b": (FOUR, [1, 1, 4, 4], np.float16, lambda x: x.astype(np.float32)),
    "add_any": (FOUR, [1, 1, 3, 3], np.float16, lambda x: x + x),
    "negate": (("NC", "ND"), [2, 2], np.int16, np.negative),
}


def binaries_run(lib, name):
    """Runs each column, and gives the number of the binary that served it."""
    formats, _, dtype, expected = CASES[name]
    x, numbers = np.arange(120, dtype=dtype).reshape(2, 3, 4, 5), []
    for format in formats:
        arguments = [npugen.Tensor(x, format)] * (2 if name == "add_any" else 1)
        y, path = lib[name](*arguments), lib[name].binary_for(*arguments)
        assert_array_equal(y.data if isinstance(y, npugen.Tensor) else y, expected(x))
        numbers.append(int(path.name.split("-")[1]))
    assert len(list(path.parent.glob(f"{name}-*.so"))) == len(set(numbers))
    return numbers


@pytest.mark.parametrize("name", CASES)
def test_columns_share_the_binaries_that_their_queries_name(build_text, name):
    assert binaries_run(build_text(TABLES), name) == CASES[name][1]


@pytest.mark.parametrize("name", CASES)
def test_without_a_query_each_column_has_its_own_binary(build_text, name):
    lib = build_text(re.sub(r",?\s+format_for_bin_query: \[.*?\]", "", TABLES))
    assert binaries_run(lib, name) == list(range(1, len(CASES[name][0]) + 1))
