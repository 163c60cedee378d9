"""What recurrences, updates, loops and calls mean, and how a wrong one is refused."""

import numpy as np
import pytest
from formulas import plan, program, spec_text, underlined

from npugen.ir import evaluate
from npugen.lower import check_schedule
from npugen.spec import SpecError

X, Y = {"x": "float32 N", "at": "int32 N"}, {"y": "float32 N"}
INPUTS = {"x": np.float32([1, 2, 3, 4]), "at": np.int32([2, 0, 2, 1])}
DECAYED = """
reducer: decayed
state: [s]
attrs: {rate: {type: float, default: 1}}
identity: s = 0
combine: s = a.s * rate + b.s
"""
SCALE = """
op: scale
inputs: {x: {shape: [..., N], dtype: float32}}
outputs: {y: {shape: [..., N], dtype: x}, top: {shape: [...], dtype: x}}
attrs: {by: {type: float, default: 2}}
compute: |
  y[..., j] = x[..., j] * by
  top[...] = max(x[..., k] for k in N)
"""


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y[i] = x[i] + (y[i + 1] if i < N - 1 else 0)", [10, 9, 7, 4]),
        ("y[i] = x[i] + sum(y[k] for k in range(i))", [1, 3, 7, 15]),
        ("y[i] = decayed((x[k] for k in range(i + 1)), rate=0.5)", [1, 2.5, 4.25, 6.125]),
        ("y[i] = decayed((x[k] for k in reversed(range(0, N, 2))), rate=10)", [31] * 4),
        ("y[i] = 0\ny[at[i]] = x[i]", [2, 4, 3, 0]),
        ("y[i] = 1\ny[at[i]] = 10 * y[at[i]] + x[i]", [12, 14, 113, 1]),
        ("y[i] = x[i]\ny[i] += y[i - 1] if i > 0 else 0", [1, 3, 5, 7]),
        ("y[i] = x[i]\ny[at[i]] += y[i]", [3, 6, 7, 4]),
        ("y[i] = x[i]\nif y[i] > 2:\n  y[i] = 0\n  y[i] -= 1\nelse:\n  y[i] *= 5", [5, 10, -1, -1]),
        ("y[i] = x[i]\nfor t in range(1, N):\n  y[t] += y[t - 1]", [1, 3, 6, 10]),
        ("s = 0\nfor t in reversed(range(N)):\n  y[t] = s\n  s += x[t]", [9, 7, 4, 0]),
        ("y[i] = 0\nfor t in N:\n  for u in range(t):\n    y[u] += x[t]", [9, 7, 4, 0]),
        ("y[r] = sorted((x[k] for k in N if at[k] > 0), reverse=True)[r % 3]", [4, 3, 1, 4]),
        ("def exp(a):\n  return a + x[0]\ny[i] = exp(x[i])", [2, 3, 4, 5]),
        ("t, top = scale(x, by=3)\ny[i] = t[i] - top", [-1, 2, 5, 8]),
        ("y = cumsum(x)", [1, 3, 6, 10]),
    ],
)
def test_meanings(formula, expected):
    found = evaluate(program(formula, X, Y, f"{DECAYED}---{SCALE}"), INPUTS)
    assert found["y"].tolist() == expected


def test_a_narrow_output_is_rounded_once():
    formula = "y[i] = x[i] + (y[i - 1] if i > 0 else 0)"
    scan = program(formula, {"x": "float16 N"}, {"y": "float16 N"})
    assert evaluate(scan, {"x": np.ones(3000, np.float16)})["y"][-1] == 3000


@pytest.mark.parametrize(
    ("formula", "code", "text", "words"),
    [
        ("y[i] = y[at[i]]", "no-order", "y[at[i]]", "on either side"),
        (
            "y[i] = (y[i - 1] if i else 0) + (y[i + 1] if i < N - 1 else 0)",
            "no-order",
            "y[i + 1]",
            "another direction",
        ),
        ("for t in N:\n  s = y[t]\n  y[t] = s", "no-order", "y[t]", "not be assigned yet"),
        ("for t in range(1, N):\n  y[t] = x[t]", "unassigned", "y[t]", "partly unassigned"),
        (
            "for t in range(0, N, 2):\n  y[t] = x[t]",
            "unassigned",
            "y[t]",
            "not yet assigned in full",
        ),
        ("y[at[i]] += x[i]", "unassigned", "y[at[i]]", "`y[i] = 0`"),
        ("for t in N:\n  s = x[t]\ny[i] = s", "unassigned", "s", "ended with that block"),
        ("def g(a):\n  return g(a - 1)\ny[i] = g(x[i])", "recursion", "g(a - 1)", "calls itself"),
        ("y = f(x, at)", "recursion", "y = f(x, at)", "f -> f"),
        ("y[i] = sorted(x[k] for k in N)[-1]", "out-of-range", "-1", "reverse=True"),
        ("y[i] = sinc(x[i])", "unknown-function", "sinc", "choose from"),
        ("y[i] = median(x[k] for k in N)", "unknown-reducer", "median", "sorted("),
        ("y[i] = cumprod(x[i])", "unknown-function", "cumprod", "linear time"),
        ("while x[0] > 0:\n  y[i] = 0", "bad-statement", "while x[0] > 0:", "`for t in T:`"),
    ],
)
def test_a_fault_is_shown_at_its_place(formula, code, text, words):
    with pytest.raises(SpecError) as caught:
        program(formula, X, Y)
    (found,) = caught.value.diagnostics
    assert (found.code, underlined(found)) == (code, text)
    assert words in f"{found.message} {found.help}"
    assert "did you mean" not in found.help


def test_a_circle_of_operators_is_named():
    other = spec_text("y = f(x, at)", X, Y).replace("op: f", "op: g")
    with pytest.raises(SpecError, match="f -> g -> f") as caught:
        program("y = g(x, at)", X, Y, other)
    assert underlined(caught.value.diagnostics[0]) == "y = f(x, at)"


def test_an_index_over_another_symbol_gets_a_warning_unless_they_are_related():
    spec = "y[i] = sum(w[k] for k in N)", {"x": "float32 N", "w": "float32 M"}, Y
    (found,) = plan(spec_text(*spec)).warnings
    assert (found.code, underlined(found)) == ("size-mismatch", "w[k]")
    assert plan(spec_text(*spec, requires=["N <= M"])).warnings == ()


@pytest.mark.parametrize(
    ("formula", "schedule", "dependence"),
    [
        ("y[i] = y[i - 1] if i else 0", "y.vectorize(i)", "`y[i]` depends on `y[i - 1]`"),
        (
            "y[i] = 0\ny[at[e]] += x[e]",
            "y.parallel(e)",
            "several updates may meet in `y[int64(at[e])]`",
        ),
        ("for t in N:\n  y[t] = x[t]", "y.split(t, a, b, 4)", "the turns of a loop run in order"),
        ("s[i] = x[i]\ns[0] += 1\ny[i] = s[i]", "s.compute_at(y, i)", "`s` is made step by step"),
        (
            "y[i] = x[i] + (y[i - 1] if i > 0 else 0)",
            "with variant(main):\n    vectorize(i)",
            "`y[i]` depends on `y[i - 1]`",
        ),
        (
            "y[i] = x[i]\ny[at[e]] += x[e]",
            "with variant(main):\n    parallel(e[1])",
            "several updates may meet in `y[int64(at[e])]`",
        ),
    ],
)
def test_a_schedule_that_would_break_a_dependence_is_refused_with_it(formula, schedule, dependence):
    with pytest.raises(SpecError) as caught:
        check_schedule(program(formula, X, Y, schedule=schedule))
    (found,) = caught.value.diagnostics
    assert found.code == "illegal-schedule"
    assert dependence in f"{found.message} {found.help}"
