"""What the derived formulas give where they are not smooth, and what has no gradient."""

import numpy as np
import pytest
from formulas import spec_text, underlined
from numpy import inf, nan
from numpy.testing import assert_allclose

from npugen.gradient.derivatives import DERIVATIVES
from npugen.gradient.link import with_gradients
from npugen.ir.functions import FUNCTIONS
from npugen.spec import Report, specs_from_text
from npugen.workflows.differences import GradientCheck
from npugen.workflows.samples import Case

VECTOR = {"x": "float32 N"}


def derived(compute, inputs, outputs, **keys):
    report = Report()
    text = spec_text(compute, inputs, outputs, **{"grad": True, **keys})
    return with_gradients(specs_from_text(text), report), report


@pytest.fixture(scope="module")
def gradients(build_text):
    """Of the sum of `y`, from the kernels. Each input has an axis, or none if it is a number."""

    def compute(formula, shape="N", sizes=None, **values):
        arrays = {k: np.array(x, "i8" if k == "at" else "f4") for k, x in values.items()}
        inputs = {k: f"{x.dtype} {(sizes or {}).get(k, 'N')}" for k, x in arrays.items()}
        built = build_text(spec_text(formula, inputs, {"y": f"float32 {shape}"}, grad=True))
        y, saved = built.f(**arrays), built.build_folder.manifest["operators"]["f"]["grad"]["saved"]
        return built.f_grad(*arrays.values(), np.ones_like(y), *[y] * len(saved))

    return compute


def test_a_gather_adds_up(gradients):
    found = gradients("y[i] = x[at[i]] * w[i]", sizes={"x": "M"}, x=[7, 8], at=[0, 0], w=[2, 3])
    assert_allclose(found, [[5, 0], [7, 7]])


def test_a_power_at_zero(gradients):
    found = gradients("y[i] = a[i] ** b[i]", a=[0, 0, 0, 0], b=[2, 1, 0, 0.5])
    assert_allclose(found, [[0, 1, 0, inf], [0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        ("y[i] = sqrt(x[i])", [0, 4], [inf, 0.25]),
        ("y[i] = abs(x[i])", [-2, 0, 3], [-1, 0, 1]),
        ("y[i] = relu(x[i])", [-2, 0, 3], [0, 0, 1]),
        ("y[i] = clip(x[i], -1, 1)", [-2, -1, 0, 1, 2], [0, 1, 1, 1, 0]),
        ("y[i] = max(x[i], 1)", [0, 1, 2], [0, 0.5, 1]),
        ("y[i] = sqrt(x[i]) if x[i] > 0 else 0", [-1, 0, 4], [0, 0, 0.25]),
        ("t[i] = log(x[i])\ny[i] = t[i] if x[i] > 0 else x[i]", [-1, 0, 4, nan], [1, 1, 0.25, 1]),
        ("y[i] = x[i] + floor(x[i]) + round(x[i]) + int32(x[i]) + (x[i] > 0)", [0.5, 2], [1, 1]),
    ],
)
def test_an_elementwise_kink(gradients, formula, x, expected):
    assert_allclose(gradients(formula, x=x), expected)


@pytest.mark.parametrize(
    ("formula", "cases"),
    [
        ("y = sum(log(x[k]) for k in N if x[k] > 0)", [([-1, 0, 2], [0, 0, 0.5])]),
        ("y = max(x[k] for k in N)", [([3, 1, 3, 3, 3], [0.25, 0, 0.25, 0.25, 0.25])]),
        ("y = min(x[k] * 0.3 for k in N)", [([1, 2] * 20, [0.015, 0] * 20)]),
        ("_, y = argmax((k, x[k]) for k in N)", [([1, 3, 3], [0, 1, 0])]),
        ("y = sorted(x[k] for k in N)[1]", [([2, 1, 2, 2], [1, 0, 0, 0])]),
        (
            "y = prod(x[k] for k in N)",
            [([2, 3, 4], [12, 8, 6]), ([2, 0, 4], [0, 8, 0]), ([0, 3, 0], [0, 0, 0])],
        ),
    ],
)
def test_a_kink_in_a_reduction(gradients, formula, cases):
    for x, expected in cases:
        assert_allclose(gradients(formula, "", x=x), expected, 1e-6)


ARITY = {"clip": 3, "fma": 3, "atan2": 2, "copysign": 2, "fmod": 2, "pow": 2, "max": 2, "min": 2}


@pytest.mark.parametrize(
    "name", [name for name, x in DERIVATIVES.items() if x and name in FUNCTIONS]
)
def test_a_function_agrees_with_finite_differences(name):
    names, rng = "abc"[: ARITY.get(name, 1)], np.random.default_rng(0)
    formula = f"y[i] = {name}({', '.join(f'{x}[i]' for x in names)})"
    specs, _ = derived(formula, dict.fromkeys(names, "float64 N"), {"y": "float64 N"})
    operator = specs.operators["f"]
    inputs = {x: rng.uniform(0.1, 0.9, 20) + (name == "acosh") for x in names}
    check = GradientCheck(operator, operator.columns[0], {})
    findings = check.run(Case(operator, operator.columns[0], inputs, {}), rng)
    assert (findings.checked, findings.failures) == (list(names), [])


@pytest.mark.parametrize(
    ("formula", "keys", "code", "place"),
    [
        ("y[i] = lgamma(x[i])", {}, "no-gradient", "y[i] = lgamma(x[i])"),
        ("y[i] = floor(x[i])", {}, "no-gradient", "true"),
        ("y[i] = x[i]", {"grad": ["z"]}, "unknown-name", '"z"'),
        ("y[i] = x[i]", {"grad": {"op": "other"}}, "unknown-operator", '"other"'),
        ("y[i] = x[i]", {"grad": {"op": "f"}}, "arguments", '"f"'),
    ],
)
def test_no_gradient_is_a_diagnostic(formula, keys, code, place):
    (found,) = derived(formula, VECTOR, {"y": "float32 N"}, **keys)[1].errors
    assert (found.code, underlined(found).strip('"')) == (code, place.strip('"'))


def test_a_sum_may_take_in_all_of_the_batch(build_text):
    x = np.arange(2 * 3 * 40 * 150, dtype="f4").reshape(2, 3, 40, 150) % 7
    formula = "y[j] = 1\nif x[..., j] > 0:\n    y[j] -= x[..., j]\nz[j] = 0\nz[j] += x[..., j]"
    built = build_text(
        spec_text(formula, {"x": "float32 ..., N"}, dict.fromkeys("yz", "float32 N"))
    )
    for view in (x, x[:, ::2, 1:], x[0, 0, 0], x[:0], x.transpose(2, 0, 1, 3)):
        total = view.reshape(-1, 150).sum(0)
        assert_allclose(built.f(view), [1 - total, total])
