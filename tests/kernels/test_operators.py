"""The bundled operators against plain NumPy, around the vector width and in any strides."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest
from kernels.arrays import LAYOUTS, laid_out
from kernels.trials import as_tuple, threads
from numpy.lib.stride_tricks import sliding_window_view

SIZES = (0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 66, 129)
erf = np.vectorize(math.erf, otypes=[float])


def mean(x):
    return x.sum(-1, keepdims=True) / x.shape[-1]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, gamma, beta):
    return (x - mean(x)) / np.sqrt(mean((x - mean(x)) ** 2) + 1e-5) * gamma + beta


def mean_var(x):
    return (x.mean(-1), x.var(-1)) if x.shape[-1] else (x.sum(-1), x.sum(-1) / 0)


def row_best(idx, val):
    idx = np.insert(idx, 0, -1, axis=1)
    val = np.insert(val, 0, np.iinfo(np.int32).min, axis=1)
    return idx[np.arange(len(idx)), val.argmax(1)], val.max(1)


def rope(x, cos, sin):
    a, b = np.split(x, 2, axis=-1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


def decode_bbox(boxes, anchors, scales=(1, 1, 1, 1), decode_clip=0):
    offsets, size = boxes / np.array(scales), anchors[:, 2:] - anchors[:, :2]
    centre = offsets[:, :2] * size + anchors[:, :2] + size / 2
    half = np.exp(np.minimum(offsets[:, 2:], decode_clip or np.inf)) * size / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def depthwise_conv(x, weight, bias, stride=1):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 2)])
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, :-1:stride, :-1:stride]
    return np.einsum("nchwrs,crs->nchw", windows, weight) + bias[:, None, None]


def nearest_centroid(points, centroids):
    distances = ((points[:, None] - centroids) ** 2).sum(-1)
    return distances.argmin(1), distances.min(1)


@dataclass
class Case:
    """`shapes(m, n)` gives the inputs' shapes. Where `formula` raises, the kernel must too."""

    formula: object
    shapes: object
    attrs: list = field(default_factory=lambda: [{}])
    dtypes: tuple = ()

    def inputs(self, m, n, rng, float_type=np.float32):
        shapes = self.shapes(m, n)
        dtypes = self.dtypes or [float_type] * len(shapes)
        return [draw(shape, dtype, rng) for shape, dtype in zip(shapes, dtypes, strict=True)]


def rows(count, vectors=0):
    return lambda m, n: [(m, n)] * count + [(n,)] * vectors


SHARED = {
    "pair": Case(lambda a, b: (a + 2, b * 3), rows(2)),
    "staged": Case(lambda a, b: b + a + 2, rows(2)),
    "softmax": Case(softmax, rows(1)),
    "mean_var": Case(mean_var, rows(1)),
    "row_best": Case(row_best, rows(2), dtypes=(np.int32, np.int32)),
    "channel_mean": Case(lambda x: x.sum((2, 3)) / (x.shape[2] * 3), lambda m, n: [(2, m, n, 3)]),
    "decode_bbox_v2": Case(
        decode_bbox,
        lambda m, n: [(n, 4)] * 2,
        [{}, {"scales": [10, 10, 5, 5], "decode_clip": 0.25}],
    ),
    "depthwise_conv": Case(
        depthwise_conv,
        lambda m, n: [(2, 3, m, n), (3, 3, 3), (3,)],
        [{"stride": stride} for stride in (1, 2, 3)],
    ),
    "nearest_centroid": Case(nearest_centroid, lambda m, n: [(m, (m + n) % 21), (n, (m + n) % 21)]),
}
FURTHER = {
    "argmax": Case(lambda x: (x.argmax(-1), x.max(-1)), rows(1)),
    "layer_norm": Case(layer_norm, rows(1, 2)),
    "add_layer_norm": Case(lambda x, r, *affine: layer_norm(x + r, *affine), rows(2, 2)),
    "rms_norm": Case(lambda x, gamma: x / np.sqrt(mean(x**2) + 1e-6) * gamma, rows(1, 1)),
    "log_softmax": Case(lambda x: np.log(softmax(x)), rows(1)),
    "gelu": Case(lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, rows(1)),
    "swiglu": Case(lambda gate, up: gate / (1 + np.exp(-gate)) * up, rows(2)),
    "rope": Case(rope, lambda m, n: [(2, m, 2 * n), (m, n), (m, n)]),
    "embedding_bag": Case(
        lambda table, ids: table[ids].mean(1),
        lambda m, n: [(13, n), (m, 5)],
        dtypes=(np.float32, np.int64),
    ),
}
CASES = SHARED | FURTHER


def draw(shape, dtype, rng):
    """Floats are multiples of 1/8, so that distances are exact and ties are real."""
    if np.dtype(dtype).kind == "i":
        return rng.integers(0, 13, shape, dtype)
    return (rng.integers(-16, 17, shape) / 8).astype(dtype)


def check(operator, case, inputs, attrs):
    precise = [x if x.dtype.kind == "i" else x.astype(np.float64) for x in inputs]
    try:
        with np.errstate(all="ignore"):
            wanted = as_tuple(case.formula(*precise, **attrs))
    except ValueError:
        with pytest.raises(ValueError):
            operator(*inputs, **attrs)
        return
    where = f"shapes {[x.shape for x in inputs]}, strides {[x.strides for x in inputs]}, {attrs}"
    for got, values in zip(as_tuple(operator(*inputs, **attrs)), wanted, strict=True):
        assert got.shape == values.shape, where
        if got.dtype.kind == "i":
            np.testing.assert_array_equal(got, values, where)
            continue
        # Narrow floats are computed in float32, and round once.
        computed = 32 * np.finfo(np.float64 if got.itemsize == 8 else np.float32).eps
        stored = float(ml_dtypes.finfo(got.dtype).eps) / 2
        np.testing.assert_allclose(
            got.astype(float), values, computed + stored, computed, True, where
        )


def check_sizes_and_strides(operator, case, float_type):
    rng = np.random.default_rng(0)
    for m, n in [*((m, n) for n in SIZES for m in (1, 19)), *((m, 5) for m in SIZES)]:
        values = case.inputs(m, n, rng, float_type)
        mixed = rng.choice(LAYOUTS, len(values))
        for layouts in (*([layout] * len(values) for layout in LAYOUTS), mixed):
            inputs = [laid_out(x, layout, rng) for x, layout in zip(values, layouts, strict=True)]
            check(operator, case, inputs, case.attrs[rng.integers(len(case.attrs))])


NAMES = [*SHARED, *(pytest.param(name, marks=pytest.mark.slow) for name in FURTHER)]


@pytest.mark.parametrize("name", NAMES)
def test_sizes_and_strides(first_column, name):
    check_sizes_and_strides(first_column(name), CASES[name], np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_large_inputs_give_the_same_bits_on_any_number_of_threads(first_column, name):
    case, operator, rng = CASES[name], first_column(name), np.random.default_rng(0)
    for m, n in ((301, 517), (2, 70001)):
        inputs = case.inputs(m, n, rng)
        check(operator, case, inputs, case.attrs[-1])

        # With full mantissas, another order of summing would show.
        inputs = [x * rng.random(x.shape, x.dtype) if x.dtype.kind == "f" else x for x in inputs]
        runs = set()
        for count in (1, 2, 3, 8):
            with threads(count):
                runs.add(tuple(y.tobytes() for y in as_tuple(operator(*inputs, **case.attrs[-1]))))
        assert len(runs) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "float_type"),
    [
        ("softmax", np.float16),
        ("softmax", ml_dtypes.bfloat16),
        ("softmax", np.float64),
        ("mean_var", np.float64),
        ("decode_bbox_v2", np.float16),
        ("rms_norm", ml_dtypes.bfloat16),
    ],
)
def test_other_float_types(bundled, name, float_type):
    check_sizes_and_strides(bundled(name)[name], CASES[name], float_type)
