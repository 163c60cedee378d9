"""Shapes, requirements and the kernel's arguments. No kernel is compiled here."""

import itertools
import math

import numpy as np
import pytest

from npugen.spec import SpecError


def zeros(*shape):
    return np.zeros(shape, np.float32)


def text(inputs, output, *lines, formula="y[i] = 0"):
    declared = ", ".join(
        f"{name}: {{dtype: float32, shape: {rest}}}" for name, rest in inputs.items()
    )
    head = [
        "op: f",
        f"inputs: {{{declared}}}",
        f"outputs: {{y: {{dtype: float32, shape: {output}}}}}",
    ]
    return "\n".join([*head, *lines, f"compute: {formula}"])


INTEGERS = "attrs: {a: {type: int}, b: {type: int}, v: {type: list_int, default: [3, -1, 4]}}"


@pytest.mark.parametrize(
    "size",
    [
        "N * a - b",
        "a // b + a % b * 10",
        "-a + abs(b) * 7",
        "min(a, b) * 10 + max(a, b, 1)",
        "a ** abs(b)",
        "(a & b) + (a | b) * 3 + (a ^ ~b) * 9",
        "(a << abs(b)) + (a >> abs(b))",
        "1 if a < b and not a == -2 or b >= 3 else 2",
        "(1 if a <= b else 0) + (2 if a > b else 0) + (4 if a != b else 0)",
        "v[a] if 0 <= a < 3 else v[0]",
        "sum(v[k] * j for k in range(3) for j in range(a, b) if j != k)",
        "max(v[k] * a for k in range(3)) + prod(k for k in range(1, b))",
        "int64(floor(a / b)) + 10 * int64(ceil(a / b)) + 3 * int64(round(a / 2))",
        "int64(sqrt(N * 1.5) * a) + int64(a * 0.5 // b) + int64(a * 1.5 % b)",
    ],
)
def test_a_size_has_the_value_that_python_gives_it(spy, size):
    f = spy(text({"x": "[N]"}, f'["({size}) + 500"]', INTEGERS))
    names = {**vars(math), "pow": pow, "int64": int, "N": 6, "v": [3, -1, 4]}
    for a, b in itertools.product(range(-5, 6), (-3, -1, 1, 2, 3)):
        assert f(zeros(6), a=a, b=b).shape == (eval(size, names | {"a": a, "b": b}) + 500,), (a, b)


@pytest.mark.parametrize(
    ("size", "a", "b", "message"),
    [
        ("a * b", 2**32, 2**32, r"size a \* b of 'y' overflows, where a = 4294967296 and b ="),
        ("a + b", 2**62, 2**62, "overflows"),
        ("a // b", -(2**63), -1, "overflows"),
        ("a ** b", 3, 2**40, "overflows"),
        ("a << b", 1, 64, "overflows"),
        ("int64(a * 1e30)", 1, 0, "overflows"),
        ("N - a", 7, 0, r"is negative, where N = 6 \(from axis 0 of 'x'\) and a = 7"),
        ("a", 2**62, 0, "too large"),
        ("v[a]", 3, 0, "out of bounds"),
    ],
)
def test_a_size_that_cannot_be_is_refused(spy, size, a, b, message):
    with pytest.raises(ValueError, match=message):
        spy(text({"x": "[N]"}, f'["{size}"]', INTEGERS))(zeros(6), a=a, b=b)


def test_a_zero_divisor_gives_zero_as_in_a_kernel(spy):
    f = spy(text({"x": "[N]"}, '["a // b + a % b + 1"]', INTEGERS))
    assert f(zeros(1), a=5, b=0).shape == (1,)


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 24), ("float64", 53)])
def test_a_float_quotient_is_floored_as_numpy_and_kernels_floor_it(spy, dtype, bits):
    size = f'["int64({dtype}(a) // {dtype}(b)) % 1000"]'
    f = spy(text({"x": "[N]"}, size, "attrs: {a: {type: float}, b: {type: float}}"))
    # Where floats are about one apart, the order of the roundings shows.
    for a in np.random.default_rng(0).uniform(-(2**bits), 2**bits, 300).astype(dtype):
        for b in np.array([0.75, -0.9, 3.3], dtype):
            assert f(zeros(1), a=a, b=b).shape == (int(a // b) % 1000,), (a, b)


def test_an_output_beyond_memory_is_a_memory_error(spy):
    with pytest.raises(MemoryError):
        spy(text({"x": "[N]"}, "[a]", INTEGERS))(zeros(1), a=2**58, b=0)


def test_an_intermediate_whose_bytes_overflow_is_refused(spy):
    formula = '"t[i, j] = x[0] * i * j\\ny[i] = t[i, i]"'
    f = spy(text({"x": "[N]"}, "[N]", INTEGERS, "locals: {t: {shape: [a, b]}}", formula=formula))
    with pytest.raises(ValueError, match="intermediate 't' is too large"):
        f(zeros(1), a=2**31, b=2**31)


def test_what_only_a_kernel_can_compute_is_refused_in_a_requirement(spy):
    with pytest.raises(SpecError) as raised:
        spy(text({"x": "[N]"}, "[N]", "requires: [erf(N * 1.0) > 0]"))
    (found,) = raised.value.diagnostics
    assert (found.code, found.span.line) == ("not-for-callers", 4)


@pytest.mark.parametrize(
    ("shape", "size", "bound"), [("S + 2", 5, 3), ("S - 2", 0, 2), ("3 * S", 12, 4)]
)
def test_an_expression_binds_its_symbol(spy, shape, size, bound):
    assert spy(text({"x": f"[{shape}]"}, "[S]"))(zeros(size)).shape == (bound,)


@pytest.mark.parametrize(("shape", "size"), [("S + 2", 1), ("3 * S", 7)])
def test_a_size_that_no_symbol_gives_is_refused(spy, shape, size):
    with pytest.raises(ValueError, match=r"axis 0 must be .* for some size S"):
        spy(text({"x": f"[{shape}]"}, "[S]"))(zeros(size))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4,), (9, 2)], r"'w' has shape \(4,\), .* N = 3 \(from axis 1 of 'x'\)"),
        ([(2, 3), (3,), (8, 2)], r"'z' has shape \(8, 2\), .* N \* N = 9, .* of 'x'"),
        ([(2, 3), (3,), (9, 3)], r"'z' has shape \(9, 3\), but its axis 1 must be 2$"),
        ([(2, 3), (5, 3), (9, 2)], r"'x' has shape \(2, 3\) and 'w' has shape \(5, 3\), which do"),
        ([(), (3,), (9, 2)], r"'x' has shape \(\), but must have at least 1 axis: \[\.\.\., N\]"),
        ([(3,), (3,), (9,)], r"'z' has shape \(9,\), but must have 2 axes"),
    ],
)
def test_sizes_that_disagree_name_both_tensors(spy, shapes, message):
    inputs = {"x": "[..., N]", "w": "[..., N]", "z": "[N * N, 2]"}
    with pytest.raises(ValueError, match=message):
        spy(text(inputs, "[...]", formula="y[...] = 0"))(*(zeros(*shape) for shape in shapes))


@pytest.mark.parametrize(
    ("attrs", "fault", "message"),
    [
        ({"g": 4}, ValueError, r"N % g == 0.*N = 6 .* g = 4"),
        ({"g": 0}, ValueError, "`g` must be at least 1"),
        ({"g": 2**64}, ValueError, "64 bits"),
        ({}, TypeError, "'g' is missing"),
        ({"g": 2.0}, TypeError, "'g' must be of type int, not 2.0"),
        ({"g": 2, "e": "1"}, TypeError, "'e' must be of type float"),
        ({"g": 2, "e": 1j}, TypeError, "'e' must be of type float"),
        ({"g": 2, "e": math.nan}, ValueError, "`e` must be at most 1"),
        ({"g": 2, "on": "no"}, TypeError, "'on' must be of type bool"),
        ({"g": 2, "w": 1.0}, TypeError, "'w' must be a list of float"),
        ({"g": 2, "w": [[1.0]] * 6}, TypeError, "'w' must be a list of float"),
        ({"g": 2, "w": [1, 2]}, ValueError, "'x' has shape.*the length of 'w'"),
        ({"g": 2, "w": [1] * 5 + [-1]}, ValueError, "each element of `w`"),
        ({"g": 2, "h": 1}, TypeError, "unexpected argument 'h'; it takes x, g, e, on, w, out"),
        ({"g": 2, "x": None}, TypeError, "'x' is given twice"),
    ],
)
def test_a_bad_attribute_is_refused(spy, attrs, fault, message):
    declared = """attrs:
      g: {type: int, minimum: 1}
      e: {type: float, default: 0, maximum: 1}
      on: {type: bool, default: true}
      w: {type: list_float, length: N, minimum: 0, default: [1, 1, 1, 1, 1, 1]}"""
    f = spy(text({"x": "[N]"}, "[N // g]", declared, "requires: [N % g == 0]"))
    assert f(zeros(6), g=np.int8(3), e=np.float16(1), on=np.False_, w=np.arange(6)).shape == (2,)
    with pytest.raises(fault, match=message):
        f(zeros(6), **attrs)


@pytest.fixture(scope="module")
def add(spy):
    return spy(text({"a": "[...]", "b": "[...]"}, "[...]", formula="y[...] = a[...] + b[...]"))


def layouts(operator):
    return [(tensor.sizes, tensor.strides) for tensor in operator.seen]


def test_batch_axes_merge_where_they_do_in_every_tensor(add):
    add(zeros(2, 1, 3, 4), zeros(2, 1, 3, 4))
    assert layouts(add) == [([24], [1])] * 3
    add(zeros(2, 3, 4), zeros(4))
    assert layouts(add) == [([6, 4], [4, 1]), ([6, 4], [0, 1]), ([6, 4], [4, 1])]
    add(zeros(2, 3, 4).T, zeros(2, 3, 4).T)
    assert layouts(add) == [([24], [1])] * 3
    add(zeros(), zeros(1, 1))
    assert layouts(add) == [([1], [1])] * 3


def test_an_elementwise_output_lies_in_memory_as_numpy_lays_it(add):
    arrays = [
        zeros(*np.take((2, 3, 4), order)).transpose(np.argsort(order))
        for order in itertools.permutations(range(3))
    ]
    arrays += [zeros(3, 1), zeros(4, 1, 2).T, zeros(2, 6, 4)[::-1, ::2]]
    for a, b in itertools.product(arrays, repeat=2):
        if (a + b).shape == (2, 3, 4):
            assert add(a, b).strides == (a + b).strides


def test_an_input_left_out_is_one_row_and_an_axis_of_one_is_dense(spy):
    inputs = {"x": "[..., M, N]", "w": "[..., M, N], optional: true"}
    f = spy(text(inputs, "[...]", formula="y[...] = 0"))
    f(zeros(2, 3, 5))
    assert layouts(f)[1] == ([2, 3, 5], [0, 0, 1])
    f(zeros(7, 3, 8)[:1, :, ::8])
    assert layouts(f)[0] == ([1, 3, 1], [24, 8, 1])


def test_the_highest_ranks_are_served_or_refused(spy):
    f = spy(text({"x": "[...]"}, "[..., 2]", formula='"y[..., j] = x[...]"'))
    assert f(zeros(*[1] * 63)).ndim == 64
    with pytest.raises(ValueError, match="over 64 axes"):
        f(zeros(*[1] * 64))
