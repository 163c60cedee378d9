import pytest
from formulas import program

from npugen.ir.printer import format_expr


@pytest.mark.parametrize(
    "text",
    [
        "x[i] - (x[i] - 0.1) - x[0]",
        "-(x[i] * x[i]) / (x[i] + 1.0)",
        "(-x[i]) ** x[i] ** -1.5",
        "(x[i] if i < 2 else 0.0) + 1.0 if not (i > 1 or i == 0) and N > 3 else inf",
        "float32((i + 1 << 2 & N) % 3)",
        "argmax((k, exp(x[k])) for k in range(1, i) if k != 2)[1]",
    ],
)
def test_an_expression_prints_as_written(text):
    compiled = program(f"y[i] = {text}", {"x": "float32 N"}, {"y": "float32 N"})
    assert format_expr(compiled.stages[0].results[0].value) == text
