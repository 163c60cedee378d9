"""Inputs with `broadcast: true`, in the dispatcher and the reference, against NumPy."""

import itertools
import json

import jsonschema
import numpy as np
import pytest
from support import ROOT

import npugen
from npugen.ir import compile_program, evaluate
from npugen.spec import specs_from_text
from npugen.spec.diagnostics import SpecError

SPECS = """
op: both
inputs:
  a: {shape: [M, N], dtype: int32, broadcast: true}
  b: {shape: [M, N], dtype: a, broadcast: true}
outputs:
  y: {shape: [M, N], dtype: a}
compute: |
  y[i, j] = a[i, j] * 1000 + b[i, j]
---
op: dot
inputs:
  w: {shape: [..., N], dtype: int32, broadcast: true}
  x: {shape: [..., N], dtype: w}
outputs:
  y: {shape: [...], dtype: w}
compute: |
  y[...] = sum(w[..., k] * x[..., k] for k in N)
---
op: steps
inputs:
  edges: {shape: [N + 1], dtype: int32, broadcast: true}
  scale: {shape: [N], dtype: edges, broadcast: true, optional: true, default: 1}
outputs:
  y: {shape: [N], dtype: edges}
compute: |
  y[i] = (edges[i + 1] + edges[i]) * scale[i]
"""


@pytest.fixture(scope="module")
def lib(build_text):
    return build_text(SPECS)


@pytest.fixture(scope="module", params=["kernel", "reference"])
def call(request, lib):
    operators = specs_from_text(SPECS).operators

    def reference(name, *arrays):
        operator = operators[name]
        inputs = operator.input_defaults | dict(zip(operator.inputs, arrays, strict=False))
        return evaluate(compile_program(operator, operator.columns[0]), inputs)["y"]

    return reference if request.param == "reference" else lambda name, *x: lib[name](*x)


def numbers(*shape):
    return np.random.default_rng(shape).integers(1, 1000, shape, np.int32)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected, np.int32), strict=True)


def test_sizes_bind_as_numpy_broadcasts_them(call):
    sizes = (0, 1, 3, 70)
    shapes = [shape for rank in range(3) for shape in itertools.product(sizes, repeat=rank)]
    for first, second in itertools.product(shapes, repeat=2):
        a, b = numbers(*first), numbers(*second)
        try:
            expected = np.atleast_2d(a * 1000 + b)
        except ValueError:
            with pytest.raises(ValueError, match="shape"):
                call("both", a, b)
        else:
            assert_same(call("both", a, b), expected)


@pytest.mark.parametrize("shape", [(), (1,), (37,), (5, 1), (2, 1, 1), (2, 5, 37)])
def test_listed_axes_broadcast_beside_batch_axes(call, shape):
    w, x = numbers(*shape), numbers(5, 37)
    assert_same(call("dot", w, x), (w * x).sum(-1))


def test_an_input_without_the_key_keeps_its_size(call):
    with pytest.raises(ValueError, match="shape"):
        call("dot", numbers(4), numbers(1))
    with pytest.raises(ValueError, match="shape"):
        call("dot", numbers(4), numbers())


def test_an_axis_that_is_an_expression_stretches_too(call):
    edges, scale = numbers(6), numbers(5)
    assert_same(call("steps", edges, scale[:1]), (edges[1:] + edges[:-1]) * scale[0])
    assert_same(call("steps", edges[:1], scale), 2 * edges[0] * scale)
    assert_same(call("steps", edges[:1]), [])


def test_a_misfit_names_the_axis(lib):
    with pytest.raises(ValueError, match=r"axis 0 must be 1 or N, where N = 3 \(from axis 1 of 'a"):
        lib.both(numbers(2, 3), numbers(2))
    with pytest.raises(ValueError, match="must have at most 2 axes"):
        lib.both(numbers(1, 2, 3), numbers(3))


def test_out_has_the_full_shape_and_may_hold_a_broadcast_input(lib):
    a = numbers(4, 40)
    expected = a * 1000 + a[:, :1]
    assert lib.both(a, a[:, :1], out=a) is a
    assert_same(a, expected)
    with pytest.raises(ValueError, match="`out` has shape"):
        lib.both(a, a[0], out=a[0])


def test_a_labelled_input_may_lack_axes(lib):
    a = numbers(2, 3)
    assert_same(lib.both(a, npugen.Tensor(a[0])), a * 1000 + a[0])


def test_help_says_what_broadcasts(lib):
    assert "w: [..., N], or any shape that broadcasts to it\n    x: [..., N]\n" in lib.dot.__doc__


def test_the_manifest_is_too_new_for_readers_of_version_1(lib):
    manifest = json.loads((lib.build_folder.path / "manifest.json").read_text())
    jsonschema.validate(manifest, json.loads((ROOT / "schemas/manifest.schema.json").read_text()))
    assert manifest["version"] == 2


@pytest.mark.parametrize(
    "keys",
    [
        "scalar: true",
        "scalar_list: true",
        "shape: [2], value_depend: true",
        "shape: [N, C, H, W], format: NC1HWC0",
        "shape: [M, K], format: FRACTAL_NZ",
    ],
)
def test_what_cannot_broadcast_is_refused(keys):
    with pytest.raises(SpecError, match="cannot broadcast"):
        specs_from_text(
            f"op: f\ninputs:\n  x: {{dtype: int32, broadcast: true, {keys}}}\n"
            "outputs:\n  y: {shape: [], dtype: x}\ncompute: y = 1"
        )
