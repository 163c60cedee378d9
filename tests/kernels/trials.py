"""Random calls of a random operator, held against the reference."""

import contextlib
import math

import ml_dtypes
import numpy as np
import pytest
from kernels.arrays import LAYOUTS, blank, laid_out, untouched_around, with_nan_padding
from kernels.formulas import BATCH, LARGEST_INPUT

import npugen
from npugen.ir import evaluate
from npugen.runtime.dtypes import DType

EDGE_SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 66, 128, 129)
EDGE_SIZES += (257, 1025)
BATCHES = ((), (1,), (3,), (17,), (2, 3), (3, 1, 5), (2, 9))
OUTPUT_LAYOUTS = ("dense", "transposed", "sliced", "padded", "reversed")


@contextlib.contextmanager
def threads(count):
    before = npugen.get_num_threads()
    npugen.set_num_threads(count)
    try:
        yield
    finally:
        npugen.set_num_threads(before)


def draw_sizes(drawn, rng, large):
    def size(most):
        if large:
            return int(most - rng.integers(most // 4 + 1))
        return int(rng.choice([n for n in EDGE_SIZES if n <= most])) * (rng.random() > 0.04)

    sizes = {symbol: size(drawn.sizes[symbol]) for symbol in "ABC"}
    return sizes | {BATCH: BATCHES[rng.integers(len(BATCHES))]}


def draw_values(tensor, sizes, rng, special):
    products = (size.split(" * ") for size in tensor.shape if size != BATCH)
    shape = [math.prod(int(sizes.get(factor, factor)) for factor in each) for each in products]
    if BATCH in tensor.shape:
        batch = sizes[BATCH]
        if rng.random() < 0.3:
            batch = [size if rng.random() < 0.5 else 1 for size in batch[rng.integers(2) :]]
        shape = [*batch, *shape]
    dtype = DType(tensor.dtype)
    if dtype is DType.BOOL:
        return np.asarray(rng.random(shape) < rng.choice([0.05, 0.5, 0.95]))
    lowest = 0 if dtype.is_unsigned else -LARGEST_INPUT
    values = np.array(rng.integers(lowest, LARGEST_INPUT + 1, shape)).astype(dtype.numpy)
    if special and values.size:
        rare = np.array([dtype.lowest, dtype.highest, *[np.nan] * dtype.is_float], dtype.numpy)
        values.flat[rng.integers(values.size, size=3)] = rng.choice(rare, 3)
    return values


def draw_argument(values, format, rng, dense):
    layout = "dense" if dense or rng.random() < 0.4 else rng.choice(LAYOUTS)
    if not format:
        return laid_out(values, layout, rng)
    data = laid_out(
        with_nan_padding(values, format).data, layout.replace("broadcast", "dense"), rng
    )
    return npugen.Tensor(data, format, values.shape)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def logical(results):
    return [np.array(npugen.from_format(result)) for result in as_tuple(results)]


def assert_close(name, got, wanted, error):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if error:
        # Two values within `error` of each other may yet round apart when they are stored.
        info = ml_dtypes.finfo(got.dtype)
        got, wanted = (
            np.clip(x.astype(float), float(info.min), float(info.max)) for x in (got, wanted)
        )
        right = np.abs(got - wanted) <= 2 * error + float(info.eps) * np.abs(wanted)
    else:
        right = got == wanted
    wrong = np.argwhere(np.atleast_1d(~right & ((got == got) | (wanted == wanted))))
    if len(wrong):
        at = tuple(wrong[0].tolist())[: got.ndim]
        pytest.fail(
            f"{name}{list(at)} is {got[at]}, not {wanted[at]}; {len(wrong)} of {got.size} differ"
        )


def written_to_other_strides(kernel, arguments, attrs, results, rng):
    """The results of a call with `out`. Nothing beside those arrays may change."""
    blanks = [blank(r.shape, r.dtype, rng.choice(OUTPUT_LAYOUTS), rng) for r in results]
    views = tuple(view for view, _ in blanks)
    kernel(*arguments, **attrs, out=views if len(views) > 1 else views[0])
    written = logical(views)
    assert all(untouched_around(*each) for each in blanks), "a store fell outside its output"
    return written


def with_fewer_arrays(drawn, kernel, arguments, attrs, results, rng):
    """The results of a call that updates in place, and leaves out some optional outputs."""
    given, out = dict(zip(drawn.inputs, arguments, strict=True)), []
    for tensor, result in zip(drawn.outputs.values(), results, strict=False):
        source = tensor.keys.get("updates")
        if source and given[source].shape == result.shape:
            given[source] = laid_out(given[source], rng.choice(OUTPUT_LAYOUTS), rng)
            out.append(given[source])
        else:
            out.append(False if "optional" in tensor.keys and rng.random() < 0.6 else None)
    if all(each is None for each in out):
        return []
    found = zip(drawn.outputs, as_tuple(kernel(**given, **attrs, out=tuple(out))), strict=True)
    return [(name, result) for name, result in found if result is not None]


def check_call(drawn, kernel, program, rng, *, large, dense):
    sizes, special = draw_sizes(drawn, rng, large), rng.random() < 0.25
    attrs = {"stride": int(rng.integers(1, 4)), "shift": int(rng.integers(-2, 3))}
    attrs |= {"scale": float(rng.integers(1, 4)), "weights": rng.integers(-4, 5, 3).tolist()}
    arguments = [
        draw_argument(
            draw_values(tensor, sizes, rng, special), tensor.keys.get("format"), rng, dense
        )
        for tensor in drawn.inputs.values()
    ]
    print(sizes, attrs, "special" * special, [getattr(a, "strides", None) for a in arguments])
    try:
        wanted = evaluate(
            program, dict(zip(drawn.inputs, logical(tuple(arguments)), strict=True)), attrs
        )
    except (ValueError, IndexError) as fault:
        with pytest.raises(type(fault)):
            kernel(*arguments, **attrs)
        return

    def check(results):
        for (name, values), got in zip(wanted.items(), results, strict=True):
            assert_close(name, got, values, drawn.errors[name])

    first = None
    for count in (1, 2, 5):
        with threads(count):
            results = as_tuple(kernel(*arguments, **attrs))
        check(logical(results))
        bits = [result.tobytes() for result in logical(results)]
        first = first or bits
        assert bits == first, f"{count} threads changed the bits"
    if not any(isinstance(result, npugen.Tensor) for result in results):
        check(written_to_other_strides(kernel, arguments, attrs, results, rng))
        for name, got in with_fewer_arrays(drawn, kernel, arguments, attrs, results, rng):
            assert_close(name, got, wanted[name], drawn.errors[name])


def check_calls(drawn, kernel, program, seed, trials=12):
    for trial in range(trials):
        rng = np.random.default_rng([seed, trial])
        with np.errstate(all="ignore"):
            check_call(
                drawn, kernel, program, rng, large=trial % 12 in (8, 9), dense=trial % 2 == 0
            )
