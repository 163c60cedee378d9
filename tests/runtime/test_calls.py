import ctypes
import inspect
import mmap
import pydoc
import resource
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def unaligned(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def test_inputs_broadcast_and_go_by_position_or_name(lib):
    a, b = ramp(3, 1, 5), ramp(4, 1)
    assert_array_equal(lib.add(b=b, a=a), a + b, strict=True)
    assert_array_equal(lib.add(a, np.float32(3)), a + 3, strict=True)
    assert lib.add(ramp(0, 5), ramp(5)).shape == (0, 5)


def test_an_input_left_out_reads_as_its_default(lib):
    x = ramp(3, 37)
    assert_array_equal(lib.add(x), x + 2)
    assert_array_equal(lib.add(x.astype(ml_dtypes.bfloat16), None), x + 2)
    assert_array_equal(lib.flip_pair(x)[1], x + 0.5)


def test_numbers_and_lists_take_the_dtype_of_the_column(lib):
    x = np.int32([10, 20, 30])
    assert_array_equal(lib.pick(x, [2, 0, 1], 3, [2]), np.int32([90, 30]), strict=True)
    places, size = np.int32([2, 0, 1])[::-1], np.array([3])
    assert lib.pick(x, places, np.int32(1), size, plus=(5, 1), negate=True).tolist() == [
        -24,
        -14,
        -34,
    ]


@pytest.mark.parametrize(
    ("change", "fault", "message"),
    [
        ({"times": 1.5}, TypeError, "no column for .*times: Python float"),
        ({"times": np.int64(1)}, TypeError, "no column for .*times: int64"),
        ({"times": 2**31}, ValueError, "'times' is 2147483648"),
        ({"places": [np.int64(2**32)]}, ValueError, "'places' is"),
        ({"places": [0, "1"]}, TypeError, "'places' must hold numbers"),
        ({"places": [[0], [0, 1]]}, ValueError, "'places' is"),
        ({"places": [0, 3]}, IndexError, "pick: "),
        ({"size": [-1]}, ValueError, "negative"),
        ({"size": None}, TypeError, "'size' is missing"),
        ({"x": [1, 2, 3]}, TypeError, "'x' must be a NumPy array.* not list"),
        ({"x": np.zeros(3, np.int64)}, TypeError, r"(?s)x: int64.*columns are:\n +x: int32"),
        ({"x": np.zeros(3, object)}, TypeError, "'x' cannot be object"),
        ({"x": np.ma.masked_less(np.int32([1, 2]), 2)}, TypeError, "masked"),
    ],
)
def test_a_bad_call_raises(lib, change, fault, message):
    good = {"x": np.int32([1, 2, 3]), "places": [0, 1], "times": 1, "size": [2]}
    with pytest.raises(fault, match=message):
        lib.pick(**good | change)


@pytest.mark.parametrize("awkward", [unaligned, swapped, lambda a: np.flip(np.flip(a).T.copy().T)])
def test_awkward_arrays_serve_as_inputs_and_as_out(lib, awkward):
    x, out = awkward(ramp(4, 19)), awkward(ramp(4, 19))
    assert lib.add(x, x, out=out) is out
    assert_array_equal(out, 2 * ramp(4, 19))


def test_out_takes_a_tuple_in_which_some_may_be_none(lib):
    x, pairs = ramp(3, 5), np.zeros((3, 5, 2), np.float32)
    lib.flip_pair(x, out=(pairs[..., 0], pairs[..., 1]))
    assert_array_equal(pairs, np.stack([x[:, ::-1], x + 0.5], axis=-1))
    flipped, biased = lib.flip_pair(x, out=(None, pairs[..., 0]))
    assert_array_equal(flipped, x[:, ::-1])
    assert biased.base is pairs


def test_an_out_that_overlaps_an_input_is_as_if_that_were_copied(lib):
    x = ramp(40, 40)
    lib.add(x, x[0], out=x)
    assert_array_equal(x, ramp(40, 40) + ramp(40))
    line = ramp(101)
    lib.add(line[:-1], out=line[1:])
    assert_array_equal(line[1:], ramp(100) + 2)
    x = ramp(40, 40)
    _, biased = lib.flip_pair(x, out=(x.T, None))
    assert_array_equal(x.T, ramp(40, 40)[:, ::-1])
    assert_array_equal(biased, ramp(40, 40) + 0.5)


@pytest.mark.parametrize(
    ("out", "fault", "message"),
    [
        (lambda a: a, TypeError, "one array for each of flipped, biased"),
        (lambda a: (a,), TypeError, "one array for each"),
        (lambda a: (a, a[::-1]), ValueError, "'flipped' and 'biased' overlap"),
        (
            lambda a: (a, a[0]),
            ValueError,
            r"`out` has shape \(5,\), .* 'biased' has shape \(3, 5\)",
        ),
        (lambda a: (a.astype(float), None), TypeError, "no column for .* -> flipped: float64"),
        (lambda a: (np.broadcast_to(a, a.shape), None), ValueError, "read-only"),
        (lambda a: (as_strided(a, strides=(0, 4)), None), ValueError, "broadcast view"),
        (lambda a: (np.float32(0), None), TypeError, "not a NumPy scalar"),
    ],
)
def test_a_bad_out_is_refused_and_left_as_it_was(lib, out, fault, message):
    target = np.zeros((3, 5), np.float32)
    with pytest.raises(fault, match=message):
        lib.flip_pair(ramp(3, 5), out=out(target))
    assert not target.any()


class Foreign:
    """An array that offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def test_dlpack_tensors_are_used_in_place(spy, lib):
    f = spy(
        """
        op: f
        inputs: {x: {shape: [M, N], dtype: int16}}
        outputs: {y: {shape: [M, N], dtype: x}}
        compute: y[i, j] = x[i, j]"""
    )
    x, y = np.zeros((6, 8), np.int16)[1::2, 2:].T, np.zeros((6, 3), np.int16)
    f(Foreign(x), out=Foreign(y))
    assert [(t.data, t.strides) for t in f.seen] == [
        (x.ctypes.data, [1, 16]),
        (y.ctypes.data, [3, 1]),
    ]
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        f(x, out=Foreign(y))
    with pytest.raises(TypeError, match="dtype that npugen lacks"):
        f(Foreign(np.zeros(2, complex)))
    assert_array_equal(lib.add(Foreign(ramp(5))), ramp(5) + 2)


@pytest.mark.frameworks
def test_pytorch_tensors_come_through_dlpack(lib):
    torch = pytest.importorskip("torch")
    x = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4).T
    assert_array_equal(lib.add(x, x), 2 * ramp(3, 4).T)
    out = torch.empty_like(x)
    assert lib.add(x, out=out) is out
    assert torch.equal(out, x + 2)
    assert lib.add(torch.empty(0, 3)).shape == (0, 3)
    for refused in (
        torch.ones(2, requires_grad=True),
        torch.ones(2, dtype=torch.cfloat).conj().imag,
    ):
        with pytest.raises(TypeError, match="add: 'a'"):
            lib.add(refused)


@pytest.mark.parametrize("size", [300, 30_000, 3_000_000])
def test_a_result_is_an_ordinary_aligned_array(lib, size):
    y, other = lib.add(np.ones(size, np.float32)), lib.add(np.zeros(size, np.float32))
    assert type(y) is np.ndarray
    assert y.flags.owndata
    assert y.ctypes.data % 64 == 0
    y.resize(2 * size, refcheck=False)
    assert_array_equal(y, np.repeat([3, 0], size))
    assert (other == 2).all()
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_the_memory_of_a_freed_result_is_used_again(lib):
    x = np.ones(1 << 20, np.float32)
    assert len({lib.add(x).ctypes.data for _ in range(5)}) == 1


def result_too_large_for_the_cache(lib, value):
    y = lib.add(np.broadcast_to(np.float32(value), (1 << 28) + 5000), np.float32(1))
    assert y.min() == y.max() == value + 1
    return y


@pytest.mark.slow
def test_a_result_too_large_for_the_cache_lends_its_memory_to_the_next(lib):
    assert len({result_too_large_for_the_cache(lib, value).ctypes.data for value in (1, 2, 3)}) == 1
    usage = Path("/proc/self/smaps_rollup").read_text().split()
    assert int(usage[usage.index("LazyFree:") + 1]) > 1_000_000  # kB


@pytest.mark.slow
def test_lent_memory_that_the_system_took_part_of_is_mapped_anew(lib):
    middle = ctypes.c_void_p(result_too_large_for_the_cache(lib, 1).ctypes.data + (1 << 29))
    taken = ctypes.CDLL(None).madvise(middle, ctypes.c_size_t(mmap.PAGESIZE), mmap.MADV_DONTNEED)
    assert taken == 0
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    huge_pages = result_too_large_for_the_cache(lib, 2).nbytes >> 21
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults >= huge_pages


def test_help_shows_the_signature_and_the_spec(lib):
    assert (
        str(inspect.signature(lib.pick))
        == "(x, places, times, size, *, plus=(0, 0), negate=False, out=None)"
    )
    page = pydoc.plain(pydoc.render_doc(lib.add))
    for part in (
        "add(a, b=None, *, out=None)",
        "The sum of two arrays.",
        "The first term.",
        "a: bfloat16",
    ):
        assert part in page


def test_a_library_lists_its_operators_and_suggests_one(lib):
    assert list(lib) == ["add", "flip_pair", "pick", "heavy"]
    assert lib["add"] is lib.add
    assert "pick" in dir(lib)
    with pytest.raises(AttributeError, match="did you mean 'flip_pair'"):
        _ = lib.flip_par
