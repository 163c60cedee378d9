"""Results that a narrower type, a reciprocal or another order of evaluation would get wrong."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from formulas import spec_text
from numpy.testing import assert_allclose, assert_array_equal
from support import recipe

# Its pieces give NaN where they start with -inf, though the fold in order does not.
UNGUARDED_LOG_SUM_EXP = """
reducer: lse
state: [peak, total]
identity: peak, total = lowest, 0
combine: |
  peak = max(a.peak, b.peak)
  total = a.total * exp(a.peak - peak) + b.total * exp(b.peak - peak)
laws: [associative, commutative]
---
"""


@pytest.fixture(scope="module")
def formulas(build_text):
    """`formulas(inputs, output, *values)` gives a kernel with such an output a value."""

    def build(inputs, output, *values, before="", **keys):
        sizes = output.partition(" ")[2]
        place = "[" + sizes.replace("M", "i").replace("N", "j") + "]" if sizes else ""
        lines = [f"y{n}{place} = {value}" for n, value in enumerate(values)]
        outputs = {f"y{n}": output for n in range(len(values))}
        return build_text(before + spec_text("\n".join(lines), inputs, outputs, **keys)).f

    return build


def assert_same_bits(got, wanted):
    assert got.dtype == wanted.dtype
    assert_array_equal(got, wanted)
    assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(wanted) | np.isnan(wanted))


def quotients(formulas, dtype):
    inputs = {"x": f"{dtype} M, N", "d": f"{dtype} M"}
    return formulas(inputs, f"{dtype} M, N", "x[i, j] / d[i]", "x[i, j] / 10", "x[i, j] / -41")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_whole_quotient_is_whole(formulas, dtype):
    d = np.arange(1, 200, dtype=dtype)
    x = d[:, None] * np.arange(70, dtype=dtype)
    by_row, tenths, _ = quotients(formulas, dtype)(x, d)
    assert (by_row == np.arange(70)).all()
    assert tenths[0, 3] == np.dtype(dtype).type(0.3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_quotient_is_correctly_rounded_at_any_magnitude(formulas, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 1, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    edges = np.array([*edges, *(-edge for edge in edges)], dtype)

    def drawn(rows, columns):
        # A row keeps to one magnitude, or an extreme lane would send every vector the slow way.
        exponents = rng.integers(info.minexp - info.nmant, info.maxexp, (rows, 1))
        signs = rng.choice([-1, 1], (rows, columns))
        return np.ldexp(rng.uniform(0.5, 1, (rows, columns)) * signs, exponents).astype(dtype)

    x = np.vstack([np.tile(edges, 16).repeat(67).reshape(-1, 67), drawn(60_000, 67)])
    d = np.concatenate([edges.repeat(16), drawn(60_000, 1)[:, 0]])
    with np.errstate(all="ignore"):
        wanted = x / d[:, None], x / 10, x / -41
    for got, right in zip(quotients(formulas, dtype)(x, d), wanted, strict=True):
        assert_same_bits(got, right)


def nearly_ties(divisors):
    """For odd 24-bit divisors, the dividends whose quotients lie closest to a tie of float32."""
    inverse, columns = np.ones_like(divisors), []
    for bits in range(1, 26):
        inverse = (inverse + divisors * (inverse % 2)) // 2
        if bits >= 24:
            # Times 2**bits, each of these is `miss` away from a multiple of its divisor.
            columns += [inverse * miss % divisors for miss in (-7, -5, -3, -1, 1, 3, 5, 7)]
    x = np.stack(columns, 1)
    return np.float32(np.where(x < 2**23, x + divisors[:, None], x))


def test_a_quotient_that_is_nearly_a_tie_rounds_the_right_way(formulas):
    divisors = np.r_[2**23 + 1 : 2**24 : 202, 2**24 - 9999 : 2**24 : 2]
    x, d = np.tile(nearly_ties(divisors), 4), np.float32(divisors)
    assert_same_bits(quotients(formulas, "float32")(x, d)[0], x / d[:, None])


def test_sums_and_products_round_as_written_and_fma_rounds_once(formulas):
    distance, affine, lost = formulas(
        {"x": "float32 N", "z": "float32 N"},
        "float32 N",
        "sqrt(x[j] * x[j] + z[j] * z[j] + -2 * x[j] * z[j])",
        "x[j] * 1.1 + z[j]",
        "fma(x[j], z[j], -(x[j] * z[j]))",
    )(x := np.random.default_rng(0).standard_normal(1001, np.float32), x)
    assert_array_equal(distance, 0)
    assert_array_equal(affine, x * np.float32(1.1) + x)
    assert lost.tolist() == [Fraction(v) ** 2 - Fraction(p) for v, p in np.c_[x, x * x].tolist()]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint16"])
def test_an_index_or_a_size_does_not_wrap_to_the_type_that_it_meets(formulas, dtype):
    terms = "x[k] * k", "x[k] * N", "x[k] - k", "(x[k] << k % 20)", "(x[k] if k % 2 else -k * N)"
    got = formulas({"x": f"{dtype} N"}, "int64", *(f"sum({term} for k in N)" for term in terms))
    x = np.full(100_000, min(100_000, np.iinfo(dtype).max), dtype)
    names = {"x": x.tolist(), "N": len(x)}
    assert got(x) == tuple(eval(f"sum({term} for k in range(N))", names) for term in terms)


def test_arithmetic_on_narrow_integers_is_exact(formulas):
    reducer = "reducer: total\nstate: [s]\nidentity: s = 0\ncombine: s = a.s + b.s\n---\n"
    got = formulas(
        {"x": "uint16 N", "z": "uint8 N"},
        "float64",
        "sum(x[k] ** 2 for k in N) / N",
        "sum(z[k] * z[k] * z[k] * z[k] for k in N) / N",
        "sum(z[k] for k in N) - sum(x[k] for k in N)",
        "max(z[k] << 24 for k in N)",
        "total(x[k] for k in N)",
        before=reducer,
    )(np.full(50_000, 60_000, np.uint16), np.full(50_000, 255, np.uint8))
    assert got == (3.6e9, 255**4, 50_000 * (255 - 60_000), 255 << 24, 3e9)


def test_an_attribute_that_does_not_fit_the_type_it_meets_raises(formulas):
    integer = {"type": "int", "default": 2}
    kernel = formulas(
        {"x": "uint32 N"},
        "int64 N",
        "x[j] * factor",
        "min(x[j], cap) if cap >= 0 else x[j]",
        "x[j] + weights[j % 2]",
        "x[j] ^ uint32(seed)",
        attrs=dict.fromkeys(["factor", "cap", "seed"], integer)
        | {"weights": {"type": "list_int", "length": 2, "default": [1, 2]}},
    )
    x = np.uint32([5])
    assert kernel(x, cap=-1, seed=-1) == (10, 5, 6, 2**32 - 6)
    for attrs in ({"factor": -1}, {"cap": 2**32}, {"weights": [-1, 0]}):
        with pytest.raises(ValueError, match=f"`{next(iter(attrs))}` must fit uint32"):
            kernel(x, **attrs)


def test_an_attribute_must_fit_the_output_that_it_fills(formulas):
    fill = formulas({"x": "bool N"}, "uint8 N", "n if x[j] else 0", attrs={"n": {"type": "int"}})
    assert fill(np.array([True, False]), n=255).tolist() == [255, 0]
    with pytest.raises(ValueError, match="`n` must fit uint8"):
        fill(np.array([True]), n=256)


def test_a_quotient_of_large_integers_keeps_their_digits(formulas):
    got = formulas(
        {"x": "int32 N"},
        "int32",
        "int32(sum(x[k] for k in N) / N)",
        "x[0] / 1",
        "round(max(x[k] for k in N) / 3)",
    )(np.int32([1700000001, 1700000003]))
    assert got == (1700000002, 1700000001, 566666668)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_number_is_rounded_to_the_16_bit_float_that_it_is_compared_with(formulas, dtype):
    tests = "x[j] == 0.1", "0.3 <= x[j]", "abs(x[j]) == 0.1", "x[j] > limit", "x[j] != 2049"
    inputs, attrs = {"x": f"{np.dtype(dtype)} N"}, {"limit": {"type": "float"}}
    x = np.array([0.1, -0.1, 0.3, 0.7, 2048], dtype)
    got = formulas(inputs, "bool N", *tests, attrs=attrs)(x, limit=0.7)
    wanted = x == x[0], x[2] <= x, abs(x) == x[0], x > x[3], x != x[4]
    assert_array_equal(got, wanted)


def exact_log_sum_exp(x, axis):
    return np.logaddexp.reduce(np.float64(x), axis)


@pytest.mark.parametrize("shape", [(1, 102), (1, 300_000), (70, 102), (300, 3)])
def test_a_reordered_fold_that_gives_nan_is_done_again_in_order(formulas, shape):
    folded = "lse((x[i, k], 1.0) for k in N)"
    value = f"{folded}[0] + log({folded}[1])"
    kernel = formulas({"x": "float32 M, N"}, "float32 M", value, before=UNGUARDED_LOG_SUM_EXP)
    x = np.ones(shape, np.float32)
    x[::2, 1] = x[::2, 2::2] = -np.inf
    x[1:2, 2] = np.nan
    with np.errstate(invalid="ignore"):
        wanted = exact_log_sum_exp(x, 1)
    assert_allclose(kernel(x), wanted, rtol=1e-6)
    assert_allclose(kernel(np.asfortranarray(x)), wanted, rtol=1e-6)


def test_a_fold_that_a_schedule_reorders_is_done_again_too(build_text):
    tensors = {"x": "float32 M, N, K"}, {"y": "float32 M"}
    compute = "y[i] = prod(x[i, j, k] for j in N for k in K)"
    kernel = build_text(spec_text(compute, *tensors, schedule="y.reorder(k, j, i)")).f
    x = np.float32([[[2.0**100, 0], [2.0**100, 1]], [[1, 2], [3, 4]], [[1, np.nan], [3, 4]]])
    assert_array_equal(kernel(x), [0, 24, np.nan])


def test_a_product_whose_pieces_overflow_is_done_again_in_order(formulas):
    kernel = formulas({"x": "float32 M, N"}, "float32 M", "prod(x[i, k] for k in N)")
    x = np.float32([[2.0**100, 2.0**-100] * 200, [0] + [1e30] * 399])
    assert kernel(x).tolist() == [1, 0]


def test_the_manuals_reducer_is_right_at_infinities(build_text):
    kernel = build_text(recipe("specs.md", "yaml", "Reducers")).logsumexp
    inf = math.inf
    for row in ([-inf, 1], [-inf, -inf], [1, inf], [inf, inf], [1, -inf, *[1] * 100], [-inf] * 99):
        assert_allclose(kernel(np.float32(row)), exact_log_sum_exp(row, 0), rtol=1e-6)


@pytest.mark.parametrize(
    "compute",
    [
        "unused[j] = x[j + shift]\ny[j] = x[j]",
        "y[j] = 0 * int64(x[j + shift])",
        "y[j] = x[j] if x[j + shift] > 0 else x[j]",
        "next[j] = x[j + shift] + x[j]\ny[j] = next[0]",
    ],
)
def test_a_read_out_of_range_raises_though_no_output_needs_it(build_text, compute):
    keys = {"locals": {"unused": {"shape": ["N"]}}} if "unused" in compute else {}
    text = spec_text(
        compute, {"x": "int32 N"}, {"y": "int32 N"}, attrs={"shift": {"type": "int"}}, **keys
    )
    kernel = build_text(text).f
    assert kernel(np.zeros(5, np.int32), shift=0).tolist() == [0] * 5
    with pytest.raises(IndexError):
        kernel(np.zeros(5, np.int32), shift=1)
