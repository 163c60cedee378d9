import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from npugen import Tensor, from_format, to_format

POSITIONS = {
    "NCHW": lambda c0, n, c, h, w: (n, c, h, w),
    "NHWC": lambda c0, n, c, h, w: (n, h, w, c),
    "NC1HWC0": lambda c0, n, c, h, w: (n, c // c0, h, w, c % c0),
    "FRACTAL_NZ": lambda c0, *at: (*at[:-2], at[-1] // c0, at[-2] // 16, at[-2] % 16, at[-1] % c0),
}


@pytest.mark.parametrize("format", POSITIONS)
@pytest.mark.parametrize(("dtype", "c0"), [("float32", 16), ("int16", 16), ("uint8", 32)])
@pytest.mark.parametrize("size", [0, 1, 3, 16, 17, 33])
def test_each_element_is_stored_where_the_format_says_and_comes_back(format, dtype, c0, size):
    shape = (2, size, 19, size + 2)
    logical = np.random.default_rng(0).integers(1, 255, shape[::-1]).astype(dtype).T
    tensor = to_format(logical, format)
    assert (tensor.shape, tensor.format, tensor.dtype) == (shape, format, dtype)
    assert_array_equal(tensor.data[POSITIONS[format](c0, *np.indices(shape))], logical)
    assert np.count_nonzero(tensor.data) == logical.size
    assert_array_equal(from_format(pickle.loads(pickle.dumps(tensor))), logical, strict=True)
    assert_array_equal(from_format(to_format(tensor, "NHWC")), logical)


def test_a_label_keeps_the_array_and_gives_the_logical_shape():
    stored = np.zeros((2, 5, 7, 3), np.float32)
    assert Tensor(stored, "NHWC").data is stored
    assert Tensor(stored, "nhwc").shape == (2, 3, 5, 7)
    assert Tensor(stored[0], "NHWC").shape == (5, 7, 3)
    blocked = np.zeros((1, 2, 5, 7, 16), np.float32)
    assert Tensor(blocked, "NC1HWC0").shape == (1, 32, 5, 7)
    assert Tensor(blocked, "NC1HWC0", (1, 17, 5, 7)).shape == (1, 17, 5, 7)
    assert Tensor(np.zeros((3, 2, 16, 32), np.int8), "FRACTAL_NZ").shape == (32, 96)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tensor(np.zeros(3), "NWHC"), "not a format"),
        (lambda: Tensor(np.zeros((1, 2, 3, 4)), "NC1HWC0"), "not stored in NC1HWC0"),
        (lambda: Tensor(np.zeros((1, 2, 3, 4, 8)), "NC1HWC0"), r"stored as \(1, 2, 3, 4, 16\)"),
        (lambda: Tensor(np.zeros((1, 2, 3, 4, 16)), "NC1HWC0", (1, 33, 3, 4)), "stored as"),
        (lambda: Tensor(np.zeros((1, 0, 3, 4, 16)), "NC1HWC0", (1, -1, 3, 4)), "negative"),
        (lambda: Tensor(np.zeros((2, 3)), "ND", (6,)), "other axes"),
        (lambda: to_format(np.zeros((2, 3)), "NHWC"), "wrong rank"),
        (lambda: to_format(np.zeros(3), "FRACTAL_NZ"), "wrong rank"),
    ],
)
def test_an_array_that_does_not_fit_its_format_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_numpy_does_not_take_a_tensor_in_another_order_for_an_array():
    with pytest.raises(TypeError, match="from_format"):
        np.asarray(to_format(np.zeros((1, 2, 3, 4)), "NHWC"))


def table(shape, formats, outputs="x", formula="y[...] = x[...]"):
    return f"""
    op: f
    inputs: {{x: {{shape: {shape}, dtype: float32, format: {formats}}}}}
    outputs: {{y: {{shape: {shape}, dtype: x, format: {outputs}}}}}
    compute: {formula}"""


def test_a_plain_array_is_nd_first_and_then_any_format_stored_as_listed(spy):
    x = np.zeros((1, 2, 3, 4), np.float32)
    f = spy(table("[...]", "[NHWC, NCHW, ND]"))
    assert type(f(x)) is np.ndarray
    assert [f.binary_for(a).name for a in (x, Tensor(x, "NCHW"), Tensor(x, "NHWC"))] == [
        "3",
        "2",
        "1",
    ]
    assert spy(table("[...]", "[NHWC, NCHW]"))(x).format == "NCHW"
    with pytest.raises(TypeError, match="x: float32 NHWC -> y: float32 NHWC"):
        spy(table("[...]", "NHWC"))(x)


def test_out_chooses_among_columns_with_the_same_inputs(spy):
    formula = '"y[n, c, h, w] = x[n, c, h, w]"'
    f = spy(table("[N, C, H, W]", "ND", "[NHWC, NC1HWC0]", formula))
    x = np.zeros((1, 17, 3, 4), np.float32)
    assert (f(x).format, f(x).data.shape, f(x).shape) == ("NHWC", (1, 3, 4, 17), x.shape)
    out = to_format(x, "NC1HWC0")
    assert f(x, out=out) is out
    assert f.seen[1].sizes == [1, 2, 3, 4, 16]
    with pytest.raises(ValueError, match=r"`out` has shape \(1, 32, 3, 4\)"):
        f(x, out=Tensor(out.data, "NC1HWC0"))
    out.data.shape = (1, 2, 12, 1, 16)
    with pytest.raises(ValueError, match="reshaped in place"):
        f(x, out=out)


def test_a_blocked_tensor_keeps_its_shape_through_an_elementwise_operator(spy):
    f = spy(table("[...]", "NC1HWC0"))
    x = to_format(np.zeros((1, 17, 3, 4), np.float32), "NC1HWC0")
    assert (f(x).format, f(x).shape) == ("NC1HWC0", x.shape)
    with pytest.raises(ValueError, match="do not broadcast"):
        f(x, out=Tensor(x.data.copy(), "NC1HWC0", (1, 18, 3, 4)))


LOOK_UP = """
op: f
inputs:
  x: {shape: [...], dtype: int32, format: [NC1HWC0, FRACTAL_NZ]}
  base: {shape: [...], dtype: x, format: x, optional: true, default: 1}
outputs: {y: {shape: [...], dtype: x, format: x}}
attrs: {table: {type: list_int}}
compute: y[...] = table[x[...] - base[...]]
"""


@pytest.mark.parametrize("format", ["NC1HWC0", "FRACTAL_NZ"])
def test_padding_is_no_subscript_out_of_range(build_text, format):
    f, table = build_text(LOOK_UP).f, [10, 20, 30]
    places, base = np.random.default_rng(0).integers(0, [[3], [99]], (2, 510), np.int32)
    places, base = places.reshape(2, 17, 3, 5), base.reshape(2, 17, 3, 5)
    expected = np.take(table, places)
    assert_array_equal(from_format(f(to_format(places + 1, format), table=table)), expected)

    x = to_format(places + base, format)
    x.data[to_format(np.ones_like(base), format).data == 0] = 1000
    assert f(base=to_format(base, format), x=x, table=table, out=x) is x
    assert_array_equal(from_format(x), expected)

    places[-1, -1, -1, -1] = 3
    with pytest.raises(IndexError, match="`table`"):
        f(to_format(places + 1, format), table=table)
