"""Broadcast inputs get tuned variants, a bounded number of them, and right values from each."""

import itertools
import re

import numpy as np
import pytest
from formulas import program, spec_text
from lower.plans import TARGET, variants
from numpy.testing import assert_allclose, assert_array_equal

import npugen
from npugen.ir.grid import Grid
from npugen.loops.layout import Stretch, Stride
from npugen.lower import lower, mergeable_sizes

pytestmark = pytest.mark.slow


def broadcast(dtype, *sizes):
    return {"shape": list(sizes), "dtype": dtype, "broadcast": True}


def serving(plans, sizes, strides):
    """The tuned variants whose assumptions hold for these sizes, and strides by tensor."""

    def value(var):
        if isinstance(var, Stride):
            stride = strides[var.tensor][var.axis]
            return int(stride != 0) if isinstance(var, Stretch) else stride
        return sizes[var.name]

    def holds(condition):
        return Grid({var: np.array(value(var)) for var in condition.free}).value(condition)

    return {name for name, x in plans.items() if x.tuned and all(map(holds, x.assumptions))}


def summed(count):
    inputs = {f"x{k}": broadcast("float32", "M", "N") for k in range(count)}
    return " + ".join(f"exp({name}[i, j])" for name in inputs), inputs


def test_the_number_of_variants_does_not_grow_with_the_inputs():
    def count(inputs):
        terms, inputs = summed(inputs)
        return len(variants(program(f"y[i, j] = {terms}", inputs, {"y": "float32 M, N"})))

    assert count(10) <= count(3)


@pytest.mark.parametrize("last", ["N", 4])
def test_every_mix_of_broadcast_axes_has_a_tuned_variant(last):

    inputs = {name: broadcast("float32", "M", last) for name in "abc"}
    compute = "y[i, j] = a[i, j] * b[i, j] + c[i, j]"
    kernel = lower(program(compute, inputs, {"y": f"float32 M, {last}"}), TARGET)
    plans = {variant.name: variant.plan for variant in kernel.variants}
    n = 50 if last == "N" else last
    for mix in itertools.product([(n, 1), (0, 1), (1, 0), (0, 0)], repeat=3):
        strides = dict(zip("abc", mix, strict=True), y=(n, 1))
        assert serving(plans, {"M": 9, "N": n}, strides), mix


@pytest.mark.parametrize(
    ("compute", "output", "expected"),
    [
        ("y[c, h, w] = x[c, h, w] + b[c, h, w]", "C, H, W", ["CH", "HW"]),
        ("y[c] = sum(x[c, h, w] * b[c, h, w] for h in H for w in W) / (H * W)", "C", ["HW"]),
        ("y[c] = max(x[c, h, w] * b[c, h, w] for h in H for w in W)", "C", ["HW"]),
        ("y[c] = sum(x[c, h, w] * b[c, h, w] for h in H for w in W) / W", "C", []),
        ("y[c, h] = sum(x[c, h, w] * b[c, h, w] for w in W)", "C, H", ["CH"]),
        ("y[c, h, w] = x[c, h, w] + b[c, h, w] * h", "C, H, W", []),
        ("y[c, h, w] = x[c, h, W - 1 - w] + b[c, h, w]", "C, H, W", ["CH"]),
    ],
)
def test_a_caller_may_merge_axes_only_where_their_product_is_all_that_counts(
    compute, output, expected
):
    inputs = {"x": "float32 C, H, W", "b": broadcast("float32", "C", "H", "W")}
    pairs = mergeable_sizes(program(compute, inputs, {"y": f"float32 {output}"}))
    assert [a.name + b.name for a, b in pairs] == expected


def test_a_requirement_that_merging_would_break_prevents_it():
    inputs = {"b": broadcast("float32", "M", "N")}
    spec = "y[i, j] = b[i, j] + 1", inputs, {"y": "float32 M, N"}
    assert mergeable_sizes(program(*spec, requires=["N > 2"]))
    assert not mergeable_sizes(program(*spec, requires=["N < 100"]))


def shapes_of(full):
    return itertools.product(*((size, 1) for size in full))


def values(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(1, 9, shape).astype(dtype)


FULL = [(3, 5, 70), (2, 40, 3), (4, 1, 9), (2, 3, 20_000)]


def test_a_map_of_mixed_dtypes(build_text):
    dtypes = {"x": "float32", "d": "float16", "m": "bool"}
    lib = build_text(
        spec_text(
            "y[c, h, w] = x[c, h, w] / sqrt(d[c, h, w]) if m[c, h, w] else -1",
            {name: broadcast(dtype, "C", "H", "W") for name, dtype in dtypes.items()},
            {"y": "float32 C, H, W"},
        )
    )
    (source,) = (lib.build_folder.path / "kernels").rglob("*.pyx")
    assert re.search(r"load_stretched_vbool.*run_uniform_1", source.read_text(), re.DOTALL)
    for full in FULL:
        for shapes in itertools.product(shapes_of(full), repeat=3):
            x, d, m = (values(shape, np.float32, k) for k, shape in enumerate(shapes))
            expected = np.where(m > 3, x / np.sqrt(d), -1)
            assert_allclose(lib.f(x, d.astype(np.float16), m > 3), expected, rtol=1e-6, strict=True)


def test_reductions_and_shifted_reads(build_text):
    f = build_text(
        spec_text(
            "y[c, h] = sum(x[c, h, w] * (b[c, h, w - 1] if w > 0 else 7) for w in W)\n"
            "at[c, h], _ = argmax((w, b[c, h, w]) for w in W)",
            {"x": "int64 C, H, W", "b": broadcast("int8", "C", "H", "W")},
            {"y": "int64 C, H", "at": "int64 C, H"},
        )
    ).f
    for full in FULL:
        for shape, order in itertools.product(shapes_of(full), "CF"):
            x, b = values(full, np.int64), values(shape, np.int8, 1)
            whole = np.broadcast_to(b, full)
            y, at = f(x, np.asarray(b, order=order))
            assert_array_equal(y, 7 * x[..., 0] + (x[..., 1:] * whole[..., :-1]).sum(-1))
            assert_array_equal(at, whole.argmax(-1))


def test_records_and_batch_axes(build_text):
    f = build_text(
        spec_text(
            "y[..., k] = a[..., k] * exp2(s[...]) + b[..., 3 - k]",
            {
                "a": broadcast("float32", "...", 4),
                "b": broadcast("float32", "...", 4),
                "s": broadcast("float32", "..."),
            },
            {"y": "float32 ..., 4"},
        )
    ).f
    for shapes in itertools.product(shapes_of((3, 50, 4)), shapes_of((50, 4)), shapes_of((3, 50))):
        a, b, s = (values(shape, np.float32, k) for k, shape in enumerate(shapes))
        expected = a * 2 ** s[..., None] + np.broadcast_to(b, (len(b), 4))[:, ::-1]
        assert_array_equal(f(a, b, s), expected, strict=True)


def test_a_last_axis_that_turns_out_short(build_text):
    inputs = {"a": broadcast("uint8", "M", "N"), "b": broadcast("int64", "M", "N")}
    f = build_text(spec_text("y[i, j] = 10 * a[i, j] + b[i, j]", inputs, {"y": "int64 M, N"})).f
    for n, order in itertools.product((2, 3, 4), "CF"):
        for first, second in itertools.product(shapes_of((1003, n)), repeat=2):
            a, b = values(first, np.uint8), values(second, np.int64, 1)
            assert_array_equal(f(np.asarray(a, order=order), b), 10 * a + b, strict=True)


def test_an_image_stored_with_its_channels_last(build_text):

    image = {"shape": ["N", "C", "H", "W"], "dtype": "int32", "format": "NHWC"}
    f = build_text(
        spec_text(
            "y[n, c, h, w] = x[n, c, h, w] - b[n, c, h, w]",
            {"x": image, "b": image | {"broadcast": True}},
            {"y": image},
        )
    ).f
    for shape in shapes_of((2, 19, 3, 5)):
        x, b = values((2, 19, 3, 5), np.int32), values(shape, np.int32, 1)
        y = f(npugen.to_format(x, "NHWC"), npugen.to_format(b, "NHWC"))
        assert_array_equal(npugen.from_format(y), x - b)
