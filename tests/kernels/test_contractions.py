"""Products, convolutions and attention against NumPy, at the edges of every block."""

import ml_dtypes
import numpy as np
import pytest
from kernels import contractions as plain
from kernels.arrays import laid_out, with_nan_padding
from kernels.contractions import extreme, product_sizes, whole
from kernels.trials import threads
from numpy.testing import assert_allclose, assert_array_equal
from support import run_python

import npugen

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
each_toolchain = pytest.mark.each_toolchain
LAYOUTS = ["dense", "dense", "transposed", "sliced", "padded", "reversed"]
PRODUCT = "y[m, n] = sum(x[m, k] * w[n, k] for k in K)"
SPECIALS = [np.inf, -np.inf, np.nan]


def in_any_layout(rng, *arrays):
    return [laid_out(x, rng.choice(LAYOUTS), rng) for x in arrays]


def with_any_threads(operator, *inputs, **attrs):
    results = []
    for count in (1, 2, 5):
        with threads(count):
            results.append(npugen.from_format(operator(*inputs, **attrs)))
    assert len({x.tobytes() for x in results}) == 1, "the thread count changed a bit"
    return results[0]


@each_toolchain
def test_a_linear_layer(first_column, rng):
    linear = first_column("linear")
    for m, n, k in product_sizes(rng):
        x, weight, bias = whole(rng, m, k), whole(rng, n, k), whole(rng, n)
        wanted = plain.linear(x, weight, bias)
        assert_array_equal(linear(x, weight, bias), wanted, f"{m, n, k}")
        assert_array_equal(linear(*in_any_layout(rng, x, weight), bias), wanted, f"{m, n, k}")
        prepared = linear.prepare(weight=weight, bias=bias)
        for rows in (m, 1, m):
            assert_array_equal(prepared(x[:rows]), wanted[:rows], f"{rows, n, k}")


def test_a_linear_layer_is_accurate_and_the_same_on_any_threads(first_column, rng):
    for m, n, k in ((1, 300, 5000), (7, 300, 5000), (200, 700, 300), (40, 40, 100_000)):
        x, weight = rng.random((m, k), np.float32), rng.random((n, k), np.float32)
        got = with_any_threads(first_column("linear"), x, weight)
        assert_allclose(got, plain.linear(x, weight), 2e-6)


@each_toolchain
def test_infinities_reach_only_their_own_row_and_column(first_column, rng):
    for m, n, k in ((3, 70, 70), (13, 70, 70), (70, 70, 300)):
        x, weight = whole(rng, m, k), whole(rng, n, k)
        x[1, -1], x[2, 0], weight[-1, -1], weight[5, 1] = np.inf, np.nan, -np.inf, np.nan
        wanted = (x[:, None].astype(float) * weight).sum(2)
        assert_array_equal(first_column("linear")(x, weight), wanted)
        assert_array_equal(first_column("linear").prepare(weight=weight)(x), wanted)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        pytest.param("int8", "int8", "int32", marks=each_toolchain),
        ("uint8", "int8", "int32"),
        ("uint8", "uint8", "int64"),
        ("int16", "int8", "int64"),
        ("float64", "float64", "float64"),
        ("float32", "bfloat16", "float32"),
    ],
)
def test_a_product_is_exact_in_other_dtypes(kernel, rng, left, right, result):
    product = kernel(
        {"x": f"{left}[M, K]", "w": f"{right}[N, K]"}, {"y": f"{result}[M, N]"}, PRODUCT
    )
    for m, n, k in [*product_sizes(rng), (20, 3, 64), (17, 17, 70_000)]:
        x, w = (
            extreme(rng, dtype, size, k)
            if "int" in dtype
            else whole(rng, size, k, dtype=getattr(ml_dtypes, dtype, dtype))
            for dtype, size in ((left, m), (right, n))
        )
        wanted = plain.linear(x, w).astype(np.int64).astype(result)
        assert_array_equal(product(x, w), wanted, f"{m, n, k}")
        assert_array_equal(product(*in_any_layout(rng, x, w)), wanted, f"{m, n, k}")


def test_weights_of_four_bits(kernel, rng):
    inputs = {"x": "float32[M, K]", "w": "uint8[N, K // 2]", "scale": "float32[N, K // 32]"}
    line = "y[m, n] = sum(x[m, k] * ((w[n, k // 2] >> 4 * (k % 2) & 15) - 8) * scale[n, k // 32] for k in K)"  # noqa: E501
    product = kernel(inputs, {"y": "float32[M, N]"}, line, more="requires: [K % 32 == 0]")
    for m, n, k in ((1, 19, 96), (4, 65, 288), (5, 65, 288), (70, 130, 544)):
        x, w, scale = whole(rng, m, k), extreme(rng, "uint8", n, k // 2), whole(rng, n, k // 32)
        weight = (np.stack([w & 15, w >> 4], 2).reshape(n, k) - 8.0) * scale.repeat(32, 1)
        assert_array_equal(product(x, w, scale), plain.linear(x, weight))


CONVOLUTIONS = [
    ((2, 5, 9, 17), (19, 5, 3, 3), {"padding": (1, 1)}),
    ((1, 30, 23, 23), (65, 30, 3, 3), {"stride": (2, 2), "padding": (1, 0)}),
    ((3, 17, 7, 7), (513, 17, 1, 1), {}),
    ((1, 3, 64, 65), (33, 3, 8, 8), {"stride": (8, 8)}),
    ((1, 4, 2, 1030), (16, 4, 2, 5), {"dilation": (1, 3), "padding": (2, 7)}),
    ((1, 16, 40, 40), (20, 16, 1, 1), {"stride": (9, 3)}),
    ((2, 24, 14, 15), (51, 8, 3, 2), {"padding": (1, 1), "dilation": (2, 1)}),
    ((1, 18, 20, 20), (18, 1, 3, 3), {"padding": (1, 1), "stride": (1, 2)}),
]


@each_toolchain
@pytest.mark.parametrize(("image", "shape", "attrs"), CONVOLUTIONS)
def test_a_convolution(first_column, rng, image, shape, attrs):
    conv = first_column("conv")
    x, weight, bias = whole(rng, *image), whole(rng, *shape), whole(rng, shape[0])
    for spoiled in (None, x, weight):
        if spoiled is not None:
            spoiled.flat[[0, spoiled.size // 2, -1]] = SPECIALS
        wanted = plain.conv(x, weight, bias, **attrs)
        assert_array_equal(with_any_threads(conv, x, weight, bias, **attrs), wanted)
        assert_array_equal(conv(*in_any_layout(rng, x, weight), bias, **attrs).data, wanted)
        prepared = conv.prepare(weight=weight, bias=bias, **attrs)
        assert_array_equal([prepared(x).data, prepared(x).data], [wanted, wanted])


@pytest.mark.parametrize("format", ["NHWC", "NC1HWC0"])
def test_a_convolution_in_other_formats(bundled, rng, format):
    for image, shape, attrs in CONVOLUTIONS:
        x, weight, bias = whole(rng, *image), whole(rng, *shape), whole(rng, shape[0])
        got = with_any_threads(
            bundled("conv").conv, with_nan_padding(x, format), weight, bias, **attrs
        )
        assert_array_equal(got, plain.conv(x, weight, bias, **attrs))


def test_a_transposed_convolution(kernel, rng):
    upsample = kernel(
        {"x": "float32[C, L]", "w": "float32[C, O, R]"},
        {"y": "float32[O, (L - 1) * stride + R - crop]"},
        "y[o, t] = sum(x[c, (t + crop - r) // stride] * w[c, o, r] for c in C for r in R",
        "    if (t + crop - r) % stride == 0 and 0 <= (t + crop - r) // stride < L)",
        more="attrs: {stride: {type: int, minimum: 1}, crop: {type: int, minimum: 0}}",
    )
    for length, taps, stride, crop in ((70, 4, 2, 1), (513, 5, 3, 0), (40, 2, 5, 1), (90, 3, 1, 2)):
        x, w = whole(rng, 21, length), whole(rng, 21, 33, taps)
        for special in (1, np.inf):
            w[0, 0, -1], wanted = special, np.zeros((33, (length - 1) * stride + taps))
            for r in range(taps):
                wanted[:, r::stride][:, :length] += np.einsum("cl,co->ol", x, w[:, :, r])
            got = with_any_threads(upsample, x, w, stride=stride, crop=crop)
            assert_array_equal(got, wanted[:, crop:])


def heads(rng, groups, queries, keys, size=33):
    shapes = (2, 4, queries, size), (2, groups, keys, size), (2, groups, keys, 20)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@each_toolchain
@pytest.mark.parametrize(
    ("groups", "queries", "keys"),
    [
        (4, 1, 513),
        (1, 1, 1030),
        (2, 5, 512),
        (2, 191, 511),
        (4, 193, 193),
        (1, 385, 520),
        (4, 70, 60),
    ],
)
def test_attention(first_column, rng, groups, queries, keys):
    q, k, v = heads(rng, groups, queries, keys)
    mask = rng.random((2, 1, queries, keys)) < 0.8
    for inputs, attrs in (([], {}), ([], {"causal": True}), ([mask], {"causal": True, "cap": 2.0})):
        got = with_any_threads(first_column("attention"), q, k, v, *inputs, **attrs)
        assert_allclose(got, plain.attention(q, k, v, *inputs, **attrs), 0, 2e-6)


@each_toolchain
def test_attention_with_masked_rows_and_tiles(first_column, rng):
    q, k, v = heads(rng, 2, 40, 1100)
    mask = np.ones((40, 1100), bool)
    mask[3, :600], mask[4, 1:] = False, False
    for empty in (False, True):
        mask[5] = not empty
        got = first_column("attention")(8 * q, k, v, mask)
        assert np.isnan(got[:, :, 5]).all() == empty
        assert_allclose(got, plain.attention(8 * q, k, v, mask), 0, 4e-5)


@each_toolchain
@pytest.mark.parametrize("special", SPECIALS)
def test_attention_with_a_value_that_is_not_finite(first_column, rng, special):
    """The last key is in a tile that the first rows skip, where 0 times infinity is still NaN."""
    for spoiled in range(3):
        inputs = heads(rng, 2, 530, 530, 8)
        inputs[spoiled][0, 1, -1, 2] = special
        got = first_column("attention")(*inputs, causal=True)
        assert_allclose(got, plain.attention(*inputs, causal=True), 0, 2e-6)


@pytest.fixture
def linear_loss(kernel):
    return kernel(
        {"x": "float32[M, K]", "w": "float32[V, K]", "target": "int64[M]"},
        {"loss": "float32[M]"},
        "z[m, v] = sum(x[m, k] * w[v, k] for k in K)",
        "peak[m] = max(z[m, v] for v in V)",
        "loss[m] = peak[m] + log(sum(exp(z[m, v] - peak[m]) for v in V)) - z[m, target[m]]",
    )


def test_a_linear_layer_with_its_loss(linear_loss, rng):
    for m, v, k in ((1, 600, 40), (4, 513, 40), (70, 1025, 33), (513, 512, 9)):
        x, w, target = whole(rng, m, k), whole(rng, v, k) / 8, rng.integers(v, size=m)
        z = plain.linear(x, w)
        wanted = np.logaddexp.reduce(z, 1) - z[np.arange(m), target]
        assert_allclose(with_any_threads(linear_loss, x, w, target), wanted, 1e-6, 2e-6)
    with pytest.raises(IndexError, match="512"):
        linear_loss(x, w, np.full(m, v))


PEAK_MEMORY = """
import re, sys, numpy as np, npugen
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
npugen.set_num_threads(2)
operator, inputs = npugen.load(sys.argv[1])[sys.argv[2]], eval(sys.argv[3])
before = peak()
result = operator(*inputs)
print(peak() - before - result.nbytes / 2**20)
"""


def test_scores_and_logits_are_never_stored_whole(first_column, linear_loss):
    """They would take 1,024 MB and 1,000 MB."""
    tokens = "[np.ones((1, 1, 16384, 128), 'f4') for _ in 'qkv']"
    words = "np.ones((2048, 64), 'f4'), np.ones((128000, 64), 'f4'), np.ones(2048, 'i8')"
    for operator, inputs in ((first_column("attention"), tokens), (linear_loss, words)):
        assert float(run_python(PEAK_MEMORY, operator._folder.path, operator.__name__, inputs)) < 64
