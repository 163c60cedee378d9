"""The sizes at which a region is tried, where an operator's requirements tie them together."""

import pytest
from formulas import plan, spec_text

from npugen.graph.fit import Fit
from npugen.graph.model import TensorType
from npugen.runtime.dtypes import DType


@pytest.mark.parametrize(
    "requirement",
    [
        "P == 2 * M + 2 * V",
        "P == 7 * M + 5 * V + 11",
        "P == M * V * 3 + 1",
        "5 * P == 3 * M + 700 + V or M == 0",
        "(P + 1) // 2 == 9 * M + max(V - 2, 0)",
        "M > 0 and (V > 10**5 or P == 9 * M + 400)",
        "P % 37 == 19 and P > M * V",
    ],
)
@pytest.mark.parametrize("known", [None, 51])
def test_sizes_meet_requirements_that_no_nearby_size_does(requirement, known):
    inputs = {"a": "float32 M", "b": "float32 V", "c": "float32 P"}
    built = plan(spec_text("y[i] = c[i]", inputs, {"y": "float32 P"}, requires=[requirement]))
    sizes = {"a": known, "b": None, "c": None}
    types = {name: TensorType(DType.FLOAT32, (size,)) for name, size in sizes.items()}
    for trial in range(2):
        shapes = Fit(built.operator, built.programs[0], types, {}).shapes(trial)
        (m,), (v,), (p,) = (shapes[name] for name in "abc")
        assert min(m, v, p) > 1 and known in (None, m)
        assert eval(requirement, {"M": m, "V": v, "P": p})
