"""The type rules and the meaning of each operation."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from formulas import elementwise, program
from numpy.testing import assert_allclose, assert_array_equal

from npugen.ir import evaluate
from npugen.ir.expr import Call, walk
from npugen.ir.operations import MATH_FUNCTIONS
from npugen.runtime.dtypes import DType
from npugen.spec import SpecError


def i32(*values):
    return np.array(values, np.int32)


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("a", "b", "expression", "dtype"),
    [
        ("float16", "float16", "a[i] + b[i]", "float32"),
        ("float16", "bfloat16", "a[i] + b[i]", "float32"),
        ("float32", "float64", "a[i] + b[i]", "float64"),
        ("int64", "float16", "a[i] * b[i]", "float32"),
        ("int8", "uint8", "a[i] * b[i]", "int32"),
        ("int32", "uint32", "a[i] + b[i]", "int64"),
        ("uint8", "uint64", "a[i] + b[i]", "uint64"),
        ("int64", "uint64", "a[i] + b[i]", "float64"),
        ("uint8", "uint8", "a[i] / 255", "float32"),
        ("uint8", "float64", "a[i] / 255", "float64"),
        ("int64", "int64", "a[i] * 0.5", "float32"),
        ("int64", "int64", "sqrt(a[i])", "float32"),
        ("int64", "int64", "floor(a[i])", "int64"),
        ("uint32", "int8", "a[i] + i * N", "int64"),
        ("uint64", "int8", "a[i] + i * N", "uint64"),
        ("uint32", "uint64", "(a[i] + i) ^ b[i]", "uint64"),
        ("uint8", "uint64", "b[i] * 31 + (a[i] - 48)", "uint64"),
        ("uint16", "uint16", "a[i] * b[i]", "int64"),
        ("int16", "int16", "a[i] * b[i]", "int32"),
        ("int32", "uint8", "a[i] * b[i] + 7", "int32"),
        ("int32", "uint8", "a[i] / b[i]", "float64"),
        ("uint8", "uint8", "sum(a[k] for k in N) / b[i]", "float64"),
        ("uint8", "uint8", "(a[i] + b[i]) / N", "float32"),
        ("int16", "int16", "a[i] * b[i] / 3", "float64"),
        ("float32", "float64", "a[i] * sqrt(N)", "float32"),
        ("bool", "bool", "a[i] + b[i]", "int32"),
        ("bool", "bool", "1 - a[i]", "int32"),
        ("bool", "bool", "a[i] * N", "int64"),
        ("bool", "uint64", "a[i] * b[i]", "uint64"),
        ("bool", "bool", "a[i] & ~b[i]", "bool"),
        ("bool", "bool", "1 if a[i] else 0", "int64"),
        ("bool", "bool", "0.5 if a[i] else 0", "float32"),
        ("int8", "int8", "sum(a[k] for k in N) + b[i]", "int64"),
        ("uint8", "uint8", "sum(a[k] for k in N) + b[i]", "int64"),
        ("uint8", "uint64", "sum(a[k] for k in N) + b[i]", "uint64"),
        ("uint32", "uint8", "sum(a[k] for k in N) + b[i]", "uint64"),
        ("bool", "int32", "sum(1 for k in N if a[k]) * b[i]", "int64"),
        ("int32", "int32", "sum(k for k in N) * b[i]", "int64"),
    ],
)
def test_an_intermediate_has_the_promoted_type(a, b, expression, dtype):
    compiled = program(
        f"t[i] = {expression}\ny[i] = t[i]", {"a": f"{a} N", "b": f"{b} N"}, {"y": "float32 N"}
    )
    assert compiled.tensors["t"].dtype == dtype


def test_every_operation_has_operands_of_one_wide_type():
    formula = "y[i] = (a[i] + b[i] * i if a[i] > b[i] else max(a[i], 2)) ** 2 + (a[i] and b[i])"
    for a in DType:
        for b in DType:
            compiled = program(formula, {"a": f"{a} N", "b": f"{b} N"}, {"y": f"{a} N"})
            for node in walk([compiled.stages[0].results[0].value]):
                assert node.dtype is node.dtype.wide
                if isinstance(node, Call):
                    assert len({arg.dtype for arg in node.args[node.op == "select" :]}) == 1


def test_a_stage_of_weak_values_stays_weak():
    compiled = program(
        "tenth = 0.1 * scale\ny[i] = x[i] * tenth\nz[i] = w[i] * tenth",
        {"x": "float32 N", "w": "float64 N"},
        {"y": "float64 N", "z": "float64 N"},
        attrs={"scale": {"type": "float"}},
    )
    result = evaluate(compiled, {"x": f32(3), "w": [3.0]}, {"scale": 1})
    assert (result["y"], result["z"]) == (f32(3) * 0.1, 3 * 0.1)


def test_intermediates_stay_wide_and_outputs_read_as_stored():
    compiled = program(
        "t[i] = x[i] + 1\ny[i] = t[i]\nwide[i], stored[i] = t[i] - x[i], y[i] - x[i]",
        {"x": "float16 N"},
        dict.fromkeys(["y", "wide", "stored"], "float16 N"),
    )
    result = evaluate(compiled, {"x": [4096]})
    assert (result["wide"], result["stored"]) == (1, 0)
    assert elementwise("(x[i] + x[i]) // 2", "uint8", x=np.uint8([200])) == 200


def test_a_store_rounds_once():
    # Each lies just above a tie of the narrow type, and on it once rounded to float32.
    assert elementwise("x[i]", "float16", x=[1 + 2**-11 + 2**-40]) == 1 + 2**-10
    rounded = elementwise("x[i]", "bfloat16", x=[1 + 2**-8 + 2**-40, 1e300, -0.0])
    assert rounded.dtype == ml_dtypes.bfloat16
    assert_array_equal(rounded.astype(float), [1 + 2**-7, np.inf, 0])


def test_every_float32_pattern_rounds_to_bfloat16_as_ml_dtypes_has_it():
    high = np.arange(2**16, dtype=np.uint32)[:, np.newaxis] << 16
    x = (high | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32).ravel()
    with np.errstate(invalid="ignore"):
        expected = x.astype(ml_dtypes.bfloat16).astype(np.float32)
    assert_array_equal(elementwise("bfloat16(x[i])", "float32", x=x), expected)


def test_a_cast_rounds_whatever_its_operand_was_chosen_from():
    arrays = {"x": np.float16([0]), "n": i32(2049)}
    assert elementwise("float16(x[i] if x[i] else n[i])", "float32", **arrays) == 2048
    assert elementwise("float16(max(x[i], 2049))", "float32", **arrays) == 2048


def test_integer_division_floors_and_never_traps():
    a, b = i32(7, -7, 7, -(2**31), 5), i32(2, 2, -2, -1, 0)
    assert_array_equal(elementwise("a[i] // b[i]", "int32", a=a, b=b), [3, -4, -4, -(2**31), 0])
    assert_array_equal(elementwise("a[i] % b[i]", "int32", a=a, b=b), [1, 1, -1, 0, 0])


def test_integer_powers_and_shifts():
    a, b = i32(2, 2, 1, -1, -1, 0, 3), i32(5, -1, -3, -3, -2, -1, 40)
    wrapped = (3**40 + 2**31) % 2**32 - 2**31
    assert elementwise("a[i] ** b[i]", "int32", a=a, b=b).tolist() == [32, 0, 1, -1, 1, 0, wrapped]
    assert elementwise("a[i] * 2 ** -1", "float32", a=i32(3)) == 1.5
    assert elementwise("a[i] * 2 ** -N", "float32", a=i32(3)) == 1.5
    counts = i32(1, 32, -1)
    assert elementwise("a[i] << b[i]", "int32", a=i32(3, 3, 3), b=counts).tolist() == [6, 0, 0]
    assert elementwise("a[i] >> b[i]", "int32", a=i32(-8, -8, 8), b=counts).tolist() == [-4, -1, 0]


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_integer])
def test_float_to_integer_truncates_and_saturates(dtype):
    x = f32(1.9, -1.9, 1e30, -1e30, np.inf, np.nan)
    limits = np.iinfo(dtype.numpy)
    expected = [1, max(-1, limits.min), limits.max, limits.min, limits.max, 0]
    assert elementwise("x[i]", dtype, x=x).tolist() == expected


def test_round_is_half_to_even():
    assert elementwise("round(x[i])", "int32", x=f32(0.5, 1.5, 2.5, -2.5)).tolist() == [0, 2, 2, -2]


def test_min_max_and_clip_propagate_nan():
    x = f32(np.nan, -5, 5)
    assert_array_equal(elementwise("max(0, x[i], -1)", "float32", x=x), [np.nan, 0, 5])
    assert_array_equal(elementwise("clip(x[i], -1, 1)", "float32", x=x), [np.nan, -1, 1])


@pytest.mark.parametrize(
    ("symbol", "name"),
    {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">=": "ge", ">": "gt"}.items(),
)
def test_integers_compare_by_value(symbol, name):
    holds = getattr(operator, name)
    unsigned, signed = [2**64 - 1, 2**63, 5, 2**53 + 1], [-1, 2**63 - 1, 5, 2**53]
    arrays = {"u": np.uint64(unsigned), "s": np.int64(signed)}

    def compared(left, right):
        return elementwise(f"{left} {symbol} {right}", "bool", **arrays).tolist()

    assert compared("u[i]", "s[i]") == list(map(holds, unsigned, signed))
    assert compared("s[i]", "u[i]") == list(map(holds, signed, unsigned))
    assert compared("u[i]", "i - 2") == [holds(u, i - 2) for i, u in enumerate(unsigned)]
    assert compared("u[i]", "2**64 - 1") == [holds(u, 2**64 - 1) for u in unsigned]
    assert compared("s[i]", "2**63") == [holds(s, 2**63) for s in signed]
    assert compared("int32(5)", "2**32 + 5") == [holds(5, 2**32 + 5)] * 4
    assert compared("uint32(s[i])", "-1") == [holds(s % 2**32, -1) for s in signed]
    for beyond in (2**64 + 5, -(2**70)):
        assert compared("s[i]", beyond) == [holds(s, beyond) for s in signed]
        assert compared(beyond, "u[i]") == [holds(beyond, u) for u in unsigned]
        assert compared(beyond, beyond + 1) == [holds(0, 1)] * 4


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_an_integer_is_not_rounded_to_compare_it_with_a_weak_float(dtype):
    x = np.array([999_999_999, 10**9, 10**9 + 1], dtype)
    assert_array_equal(elementwise("x[i] < 1e9", "bool", x=x), x < 1e9)
    assert_array_equal(elementwise("N * 1e9 / 3 == x[i]", "bool", x=x), x == 1e9)


@pytest.mark.parametrize("count", [30, 31, 40])
def test_a_bool_can_be_shifted_to_any_bit(count):
    flags = np.array([True, False])
    assert_array_equal(elementwise(f"x[i] << {count}", "int64", x=flags), flags << count)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("min(x[i], n)", np.minimum),
        ("max(n, x[i])", np.maximum),
        ("x[i] % n", np.remainder),
        ("x[i] // n", np.floor_divide),
        ("n >> x[i]", lambda x, n: n >> x),
        ("x[i] * n", np.multiply),
        ("n - x[i]", lambda x, n: n - x),
        ("x[i] ^ n", np.bitwise_xor),
        ("x[i] if x[i] else n", lambda x, n: np.where(x, x, x * 0 + n)),
    ],
)
@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint64"])
@pytest.mark.parametrize("n", [-(2**31) - 1, -1, 7, 2**31 - 1, 2**32 - 1, 2**63 - 1])
def test_an_attribute_must_fit_where_numpy_wants_it_to(expression, function, dtype, n):
    x, tensors = np.array([0, 3, 20], dtype), ({"x": f"{dtype} N"}, {"y": f"{dtype} N"})
    compiled = program(f"y[i] = {expression}", *tensors, attrs={"n": {"type": "int"}})
    try:
        expected = function(x, n)
    except OverflowError:
        with pytest.raises(ValueError, match=f"`n` must fit {dtype}"):
            evaluate(compiled, {"x": x}, {"n": n})
    else:
        assert_array_equal(evaluate(compiled, {"x": x}, {"n": n})["y"], expected)


def test_a_named_constant_widens_the_type_that_it_does_not_fit():
    tensors = {"x": "int32 N"}, dict.fromkeys("yz", "int64 N")
    compiled = program("n = 2**40\ny[i], z[i] = x[i] * n, max(x[i], n)", *tensors)
    assert evaluate(compiled, {"x": [-3]}) == {"y": -3 * 2**40, "z": 2**40}
    with pytest.raises(SpecError, match="literal-overflow"):
        program("n = -1\ny[i] = max(x[i], n)", {"x": "uint64 N"}, {"y": "uint64 N"})


def test_a_tensor_whose_pieces_build_on_each_other_is_exact():
    compute = "t[i, 0] = x[i] * 2\nt[i, 1] = t[i, 0] * 70000\ny[i] = t[i, 1]"
    compiled = program(compute, {"x": "uint16 N"}, {"y": "int64 N"})
    assert evaluate(compiled, {"x": [60000]})["y"] == 60000 * 2 * 70000


def test_a_reducer_or_value_may_have_a_functions_name():
    reducer = "reducer: fma\nstate: [s]\nidentity: s = 0\ncombine: s = a.s + b.s"
    compute = "y[i] = fma(fma[k] for k in N) + fma(fma[i], 2, 1)"
    compiled = program(compute, {"fma": "float32 N"}, {"y": "float32 N"}, before=reducer)
    assert evaluate(compiled, {"fma": np.float32([1, 2])})["y"].tolist() == [6, 8]


def test_a_literal_may_use_all_of_uint64():
    hashed = elementwise("x[i] * 0x9E3779B97F4A7C15 >> 32", "uint64", x=np.uint64([3]))
    assert hashed == 3 * 0x9E3779B97F4A7C15 % 2**64 >> 32


@pytest.mark.parametrize("name", MATH_FUNCTIONS)
def test_math_functions(name):
    formulas = {"rsqrt": lambda x: x**-0.5, "sigmoid": lambda x: 1 / (1 + math.exp(-x))}
    exact = formulas.get(name) or getattr(math, name)
    domains = dict.fromkeys(("asin", "acos", "atanh"), (-0.99, 1e-9, 0.3)) | {"acosh": (1.0, 7.5)}
    x = np.array(domains.get(name, (1e-9, 0.3, 1.0, 7.5)))
    assert_allclose(elementwise(f"{name}(x[i])", "float64", x=x), list(map(exact, x)), rtol=1e-15)


def test_in_float64_nothing_is_rounded():
    compiled = program("y[i] = float16(x[i]) / 3", {"x": "float16 N"}, {"y": "float16 N"})
    assert evaluate(compiled, {"x": [0.1]}, float64=True)["y"] == 0.1 / 3
