"""Each exact operation against NumPy, in its scalar and its vector form."""

import math
from fractions import Fraction

import numpy as np
import pytest
from simd.probe import DTYPES, FLOATS, INTEGERS, NUMBERS, assert_same, operands_of, random_values

ON_NUMBERS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.absolute,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
ON_FLOATS = {
    "div": np.divide,
    "isnan": np.isnan,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
}
ON_INTEGERS = {
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "invert": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
ON_BOOLS = {
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "not": np.logical_not,
}
UFUNCS = {
    **dict.fromkeys(FLOATS, ON_NUMBERS | ON_FLOATS),
    **dict.fromkeys(INTEGERS, ON_NUMBERS | ON_INTEGERS),
    "bool": ON_BOOLS,
}


@pytest.mark.parametrize("t", UFUNCS)
def test_operations_give_numpys_bits(probe, t):
    for stem, ufunc in UFUNCS[t].items():
        operands = operands_of(*[t] * ufunc.nin)
        assert_same(probe.apply(f"{stem}_{t}", *operands), ufunc(*operands), stem, *operands)


@pytest.mark.parametrize("t", UFUNCS)
def test_select(probe, t):
    operands = operands_of("bool", t, t)
    assert_same(probe.apply(f"select_{t}", *operands), np.where(*operands))


@pytest.mark.parametrize("t", NUMBERS)
def test_min_and_max_keep_nan_and_the_first_of_equals(probe, t):
    a, b = operands_of(t, t)
    assert_same(probe.apply(f"min_{t}", a, b), np.where(a == b, a, np.minimum(a, b)))
    assert_same(probe.apply(f"max_{t}", a, b), np.where(a == b, a, np.maximum(a, b)))


@pytest.mark.parametrize("narrow", ["i8", "u8", "i16", "u16"])
def test_casts_to_narrow_integers_saturate(probe, narrow):
    (values,), info = operands_of("f32"), np.iinfo(DTYPES[narrow])
    limits = [np.full_like(values, limit) for limit in (info.min, info.max)]
    for stem, whole in (("truncate", np.trunc), ("round", np.rint)):
        wanted = whole(np.nan_to_num(values).clip(*limits)).astype(info.dtype)
        got = probe.apply(f"{stem}_within_f32", values, *limits).astype(info.dtype)
        assert_same(got, wanted, stem, values)


@pytest.mark.parametrize("t", FLOATS)
def test_an_accumulator_changes_its_bits_only_for_a_new_extreme(probe, t):
    a, b = operands_of(t, t)
    for stem, beats, extreme in (
        ("lowest", np.less, np.minimum),
        ("highest", np.greater, np.maximum),
    ):
        old = probe.apply(f"{stem}_{t}", a, a)
        new = probe.apply(f"{stem}_{t}", old, b)
        assert_same(new, np.where(a == b, a, extreme(a, b)), stem, a, b)
        changed = probe.apply(f"differs_{t}", new, old)
        assert_same(changed, beats(b, a) | (np.isnan(b) & ~np.isnan(a)), stem, a, b)


@pytest.mark.parametrize("t", ["i64", "u64"])
def test_division_is_exact_just_below_where_it_leaves_floats(probe, t):
    rng = np.random.default_rng(0)
    b = rng.integers(1, 2**25, 4096)
    a = b * rng.integers(2**24, 2**25, 4096) + rng.integers(-1, 2, 4096)
    a, b = a.astype(DTYPES[t]), b.astype(DTYPES[t])
    assert_same(probe.apply(f"floordiv_{t}", a, b), a // b)


@pytest.mark.parametrize("t", INTEGERS)
def test_integer_powers_wrap_and_never_trap(probe, t):
    def power(base, exponent):
        if exponent < 0:
            return base ** (exponent % 2) % 2**64 if abs(base) == 1 else 0
        return pow(base, exponent, 2**64)

    a, b = operands_of(t, t)
    wanted = np.array(list(map(power, a.tolist(), b.tolist())), np.uint64).astype(a.dtype)
    assert_same(probe.apply(f"pow_{t}", a, b), wanted, "pow", a, b)


@pytest.mark.parametrize("t", FLOATS)
def test_fma_rounds_once_and_muladd_does_where_the_target_can(probe, t):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 64)).astype(DTYPES[t])
    lost = [Fraction(x) * Fraction(y) - Fraction(z) for x, y, z in np.c_[a, b, a * b].tolist()]
    wanted = np.array(lost, a.dtype)
    assert_same(probe.apply(f"fma_{t}", a, b, -(a * b)), wanted)
    quick = wanted if probe.fused else np.zeros_like(wanted)
    assert_same(probe.apply(f"muladd_{t}", a, b, -(a * b)), quick)


@pytest.mark.parametrize("source", NUMBERS)
def test_casts(probe, source):
    def saturated(value, limits):
        return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))

    (values,) = operands_of(source)
    for to in NUMBERS:
        if source in FLOATS and to in INTEGERS:
            limits = np.iinfo(DTYPES[to])
            wanted = np.array([saturated(value, limits) for value in values.tolist()], DTYPES[to])
        else:
            wanted = values.astype(DTYPES[to])
        assert_same(probe.apply(f"{to}_from_{source}", values), wanted, to, values)


@pytest.mark.parametrize("narrow", ["f16", "bf16"])
def test_narrow_floats_widen_exactly_and_round_to_even(probe, narrow):
    every = np.arange(2**16, dtype=np.uint16).view(DTYPES[narrow])
    wide = every.astype(np.float32)
    assert_same(probe.apply(f"load_{narrow}", every), wide)

    ties = wide[:-1] + np.diff(wide) / 2
    low_payload_nans = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF], np.uint32).view(np.float32)
    nearby = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    overflow = np.array([65519.996, 65520], np.float32)
    values = np.concatenate([wide, ties, *nearby, low_payload_nans, overflow, *operands_of("f32")])
    rounded = values.astype(DTYPES[narrow])
    assert_same(probe.apply(f"store_{narrow}", values), rounded, "store", values)
    assert_same(probe.apply(f"round_{narrow}_f32", values), rounded.astype(np.float32))


def test_rounding_to_odd_lets_float64_narrow_with_one_rounding(probe):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = halves[:-1] + np.diff(halves) / 2
    values = np.concatenate([ties, ties * (1 + 1e-12), -ties * (1 - 1e-12), *operands_of("f64")])
    narrowed = probe.apply("odd_f64", values).astype(np.float16)
    assert_same(narrowed, values.astype(np.float16), "odd", values)


@pytest.mark.parametrize("t", INTEGERS)
def test_shifts_by_one_count(probe, t):
    values = random_values(t, probe.lanes, np.random.default_rng(0))
    for count in (0, 1, 13, 8 * values.itemsize - 1):
        for stem, wanted in (("shl_by", values << count), ("shr_by", values >> count)):
            assert_same(probe.call(f"{stem}_{t}", [np.empty_like(values), values], count), wanted)


@pytest.mark.parametrize("t", ["i32", "u32"])
def test_a_product_with_one_factor_wraps(probe, t):
    values = random_values(t, probe.lanes, np.random.default_rng(0))
    assert_same(probe.call(f"mul_by_{t}", [np.empty_like(values), values], 298), values * 298)


@pytest.mark.parametrize(("stem", "right"), [("floordiv", np.floor_divide), ("mod", np.mod)])
def test_small_dividends_are_divided_exactly(probe, stem, right):
    ends = np.concatenate([2**21 - np.arange(3000), 2**21 - 2**16 + np.arange(-3200, 0)])
    divisors = np.concatenate(
        [np.arange(-300, 301), 2**16 - np.arange(100), np.arange(100) - 2**16]
    )
    a, b = (x.ravel().astype(np.int32) for x in np.meshgrid([*ends, *-ends, -1, 0, 1], divisors))
    with np.errstate(all="ignore"):
        assert_same(probe.apply(f"{stem}_small_i32", a, b), right(a, b), stem, a, b)
