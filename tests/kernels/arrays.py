"""The same values under the strides that callers pass, in memory that shows a stray access."""

import ctypes
import mmap

import numpy as np

import npugen

LAYOUTS = (
    "dense",
    "transposed",
    "sliced",
    "padded",
    "reversed",
    "broadcast",
    "read-only",
    "unaligned",
)
_CANARY = 0xFF  # As a float of any width, it is a NaN.
_libc = ctypes.CDLL(None)


def fenced(size, at_end=True):
    """Bytes that start or end at a page that traps."""
    page = mmap.PAGESIZE
    span = -(-size // page) * page
    block = np.frombuffer(mmap.mmap(-1, span + 2 * page), np.uint8)
    for fence in (0, page + span):
        assert _libc.mprotect(ctypes.c_void_p(block.ctypes.data + fence), page, 0) == 0
    inside = block[page : page + span]
    inside[:] = _CANARY
    return inside[span - size :] if at_end else inside[:size]


def blank(shape, dtype, layout, rng):
    """An array of canaries in a layout, and all the bytes that it is a view of."""
    rank, dtype = len(shape), np.dtype(dtype)
    order = rng.permutation(rank) if layout == "transposed" else np.arange(rank)
    if layout == "transposed" and list(order) == sorted(order):
        order = order[::-1]
    choices = {"sliced": (1, 2, 2, 3), "reversed": (-1, -1, 1)}.get(layout, (1,))
    steps = rng.choice(choices, rank)
    margins = rng.integers(0, 4, rank) * (layout == "padded")
    stored = [shape[axis] * abs(steps[axis]) + margins[axis] for axis in order]
    shift = int(layout == "unaligned")
    memory = fenced(int(np.prod(stored)) * dtype.itemsize + shift, not shift and rng.random() < 0.7)
    whole = np.ndarray(stored, dtype, memory[shift:]).transpose(np.argsort(order))
    view = whole[(*(slice(None, None, step) for step in steps), ...)]
    return view[(*map(slice, shape), ...)], memory


def laid_out(values, layout, rng):
    """A copy in the layout. Under "broadcast", one axis repeats its first slice."""
    array, _ = blank(values.shape, values.dtype, layout, rng)
    array[...] = values
    if layout == "broadcast" and array.ndim:
        first = (slice(None),) * rng.integers(array.ndim) + (slice(1),)
        return np.broadcast_to(array[first], array.shape)
    array.flags.writeable = layout != "read-only"
    return array


def untouched_around(view, memory):
    """Whether nothing was written beside an array from `blank`. This erases the array."""
    view.view(f"u{view.itemsize}")[...] = 256**view.itemsize - 1
    return bool((memory == _CANARY).all())


def with_nan_padding(values, format):
    """The tensor in a format, with every bit of its padding set."""
    tensor = npugen.to_format(values, format)
    inside = npugen.to_format(np.ones(values.shape, f"u{values.itemsize}"), format).data
    data = np.array(tensor.data)
    data.view(inside.dtype)[inside == 0] = 256**values.itemsize - 1
    return npugen.Tensor(data, format, values.shape)
