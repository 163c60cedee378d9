"""Operators as functions of JAX's arrays."""

import numpy as np
import pytest
from hosts.cases import assert_outputs, right_cases, wrong_cases
from hosts.gradient_cases import BUNDLED, check, draw, each_operator, expected_gradients
from kernels.trials import as_tuple

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
jax = pytest.importorskip("jax")


def called(ops, case):
    def call(*inputs):
        # What decides a shape must be known while the function is traced.
        return getattr(ops, case.op)(*inputs, *case.inputs[len(inputs) :], **case.attrs)

    return as_tuple(jax.jit(call)(*case.inputs[: 1 if case.op == "head" else None]))


@right_cases
def test_a_call_gives_the_right_outputs(lib, case):
    with jax.enable_x64():
        assert_outputs(map(np.asarray, called(lib.register_jax(), case)), case)


@wrong_cases
def test_a_wrong_call_is_an_ordinary_error(lib, case):
    kind = jax.errors.JaxRuntimeError if "table" in case.expected else TypeError
    with jax.enable_x64(), pytest.raises(kind, match=case.expected):
        jax.block_until_ready(called(lib.register_jax(), case))


def test_32_bits_stand_for_64_where_jax_has_no_more(lib):
    ops, x = lib.register_jax(), np.float32([[1, 5], [7, 2], [0, 3]])
    at, _ = jax.jit(ops.row_peak)(x)
    np.testing.assert_array_equal(at, np.int32([1, 0, 1]), strict=True)
    np.testing.assert_array_equal(jax.jit(ops.lookup)(x, at), x[[1, 0, 1]])
    with pytest.raises(jax.errors.JaxRuntimeError, match="-1"):
        jax.block_until_ready(ops.lookup(x, jax.numpy.array([-1])))


@pytest.mark.parametrize(("dtype", "most"), [("int64", 2**31 - 1), ("uint64", 2**32 - 1)])
def test_no_high_half_of_an_integer_is_dropped(build_text, dtype, most):
    ops = build_text(
        f"""
op: share
inputs: {{a: {{shape: ["..."], dtype: {dtype}}}, b: {{shape: ["..."], dtype: a}}}}
outputs: {{y: {{shape: ["..."], dtype: a}}}}
compute: y[...] = a[...] * a[...] // b[...]
"""
    ).register_jax()
    a = np.array([[3, 2**20], [most, 5]], dtype)
    for call in (ops.share, jax.jit(ops.share), jax.vmap(ops.share)):
        np.testing.assert_array_equal(call(a, a), a)
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="'y' needs 64 bits"):
            jax.block_until_ready(call(a, np.array([[1, 1], [most, 1]], dtype)))
    assert ops.share(np.array(2**30, dtype), np.array(2**40, dtype)) == 2**20


def test_subnormal_numbers_are_kept(other_build):
    x = np.float32([1e-42, 3e-39])
    y = jax.jit(other_build("twice", "x[...] * 2").register_jax().twice)(x)
    np.testing.assert_array_equal(y, x * 2)


def test_maps_nest_over_any_axes(lib):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 9, shape, np.int32) for shape in [(4, 3, 5), (2, 5)])
    inner = jax.vmap(lib.register_jax().outer_sum, (1, None))
    y = jax.vmap(inner, (None, 0))(a, b)
    np.testing.assert_array_equal(y, a.transpose(1, 0, 2)[None] + b[:, None, None])


@pytest.mark.parametrize("name", BUNDLED.operators)
def test_a_bundled_operator_agrees_with_numpy(library, name):
    case = draw(name, np.random.default_rng(0))
    function = getattr(library.register_jax(), name)

    def call(*inputs):
        return as_tuple(function(*inputs, **case.attrs))

    first = list(case.inputs.values())
    second = [np.asarray(x * 0.5, x.dtype) if x.dtype.kind == "f" else x for x in first]
    expected = [as_tuple(library[name](*inputs, **case.attrs)) for inputs in (first, second)]
    with jax.enable_x64():
        alone, mapped = (
            jax.jit(call)(*first),
            jax.vmap(call)(*map(np.stack, zip(first, second, strict=True))),
        )
    for found, both, *wanted in zip(alone, mapped, *expected, strict=True):
        np.testing.assert_allclose(found, wanted[0], 1e-5, 1e-5, strict=True)
        np.testing.assert_allclose(both, np.stack(wanted), 1e-5, 1e-5, strict=True)


@each_operator
def test_a_gradient_agrees_with_pytorch_s(library, name):
    torch, case = pytest.importorskip("torch"), draw(name, np.random.default_rng(2))
    function = getattr(library.register_jax(), name)

    def loss(*inputs):
        floats = (y for y in as_tuple(function(*inputs, **case.attrs)) if y.dtype.kind == "f")
        return sum((y * np.random.default_rng(1).normal(size=y.shape)).sum() for y in floats)

    inputs = list(case.inputs.values())
    wanted = [k for k, x in enumerate(inputs) if x.dtype.kind == "f"]
    expected = expected_gradients(torch, library, case)
    check(jax.jit(jax.grad(loss, wanted))(*inputs), expected, case)
    check(jax.grad(loss, wanted[-1:])(*inputs), expected[-1:], case)


def test_gradients_of_each_example(library):
    ops, x = library.register_jax(), np.random.default_rng(0).normal(size=(3, 7)).astype("f")
    ours, theirs = (
        jax.vmap(jax.grad(lambda row, f=f: f(row)[0]))(x) for f in (ops.softmax, jax.nn.softmax)
    )
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-7)


def test_a_missing_gradient_says_what_to_do(other_build):
    twice = other_build("twice", "x[...] * 2").register_jax().twice
    with pytest.raises(TypeError, match="Add `grad: true`"):
        jax.grad(twice)(np.float32(1))
