"""The count of steps by which a call knows that it is short, and needs no guard for Ctrl-C."""

import json

import pytest
from formulas import plan, spec_text

from npugen.build.signature import describe


@pytest.mark.parametrize(
    ("term", "sizes"),
    [
        ("sum(x[k] for k in N)", "MN"),
        ("sum(x[k] for k in range(i + 1))", "MN"),
        ("sum(x[N - 1 - k] for k in range(ends[i]))", "MN"),
        ("sum(k for k in range(ends[i]))", None),
        ("sum(x[k % N] for k in range(ends[i]))", None),
    ],
)
def test_a_range_is_bounded_only_by_an_axis_that_it_walks_along(term, sizes):
    planned = plan(
        spec_text(f"y[i] = {term}", {"x": "int64 N", "ends": "int64 M"}, {"y": "int64 M"})
    )
    steps = describe(planned.operator, planned.programs[0])["steps"]
    assert (steps and "".join(filter(str.isupper, json.dumps(steps)))) == sizes
