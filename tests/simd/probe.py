"""Calls the vector layer's functions on NumPy arrays, through a process built from probe.c."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np

from npugen.resources import HEADERS

FLOATS = ("f32", "f64")
INTEGERS = ("i32", "i64", "u32", "u64")
NUMBERS = FLOATS + INTEGERS
DTYPES = {
    "f16": np.dtype("float16"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "bool": np.dtype("bool"),
}
WIDE = {"f16": "f32", "bf16": "f32", "i8": "i32", "u8": "i32", "i16": "i32", "u16": "i32"}
PACKED = {s: 4 // dtype.itemsize for s, dtype in DTYPES.items() if dtype.itemsize < 4}
MATH = ("exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "sigmoid", "sin", "cos")
MATH += ("erf", "erfc", "log10", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh")
MATH += ("atanh", "lgamma")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
FLAGS = (
    "-std=c11",
    "-O2",
    "-ffp-contract=off",
    "-fwrapv",
    "-fno-math-errno",
    "-fno-strict-aliasing",
)


def element(name):
    return f"uint{8 * DTYPES[name].itemsize}_t" if name in ("f16", "bf16", "bool") else c_type(name)


def c_type(name):
    return name if name in NUMBERS else f"{DTYPES[name].name}_t"


def signatures():
    """The stem, the type in the name, the result type and the operand types of each operation."""
    for t in NUMBERS:
        for stem in ("add", "sub", "mul", "min", "max", "floordiv", "mod", "pow"):
            yield stem, t, t, (t, t)
        yield from ((stem, t, t, (t,)) for stem in ("neg", "abs"))
        yield from ((stem, t, "bool", (t, t)) for stem in COMPARISONS)
        yield "select", t, t, ("bool", t, t)
        yield from ((f"{to}_from", t, to, (t,)) for to in NUMBERS)
    for t in FLOATS:
        for stem in ("floor", "ceil", "round", "sqrt", "rsqrt", *MATH):
            yield stem, t, t, (t,)
        yield from (("div", t, t, (t, t)), ("isnan", t, "bool", (t,)))
        yield from ((stem, t, t, (t, t, t)) for stem in ("fma", "muladd"))
        yield from ((stem, t, t, (t, t)) for stem in ("lowest", "highest", "atan2", "copysign"))
        yield "differs", t, "bool", (t, t)
    for t in INTEGERS:
        yield from ((stem, t, t, (t, t)) for stem in ("bitand", "bitor", "bitxor", "shl", "shr"))
        yield "invert", t, t, (t,)
    for stem, arity in {"and": 2, "or": 2, "xor": 2, "not": 1, "select": 3}.items():
        yield stem, "bool", "bool", ("bool",) * arity
    yield from (
        (stem, "f32", "f32", ("f32",)) for stem in ("round_f16", "round_bf16", "exp_nonpositive")
    )
    yield from ((f"{stem}_within", "f32", "i32", ("f32",) * 3) for stem in ("truncate", "round"))
    yield from ((f"{stem}_small", "i32", "i32", ("i32",) * 2) for stem in ("floordiv", "mod"))
    yield "odd", "f64", "f32", ("f64",)


RESULTS = {f"{stem}_{t}": result for stem, t, result, _ in signatures()}
RESULTS |= {f"load_{s}": WIDE.get(s, s) for s in DTYPES} | {f"store_{s}": s for s in DTYPES}


def load(name, array, v="v"):
    return f"load_{v}{name}(AT({element(name)}, {array}))"


def store(name, array, value, v="v"):
    return f"store_{v}{name}(AT({element(name)}, {array}), {value});"


def elementwise_calls():
    for v, step in (("", "1"), ("v", "NPG_LANES")):
        for stem, t, result, operands in signatures():
            function = f"{v if stem.endswith('_from') else ''}{stem}_{v}{t}"
            values = ", ".join(load(name, n + 1, v) for n, name in enumerate(operands))
            yield f"{v}{stem}_{t}", f"EACH({step}) {store(result, 0, f'{function}({values})', v)}"
        for s in DTYPES:
            wide = WIDE.get(s, s)
            yield f"{v}load_{s}", f"EACH({step}) {store(wide, 0, load(s, 1, v), v)}"
            yield f"{v}store_{s}", f"EACH({step}) {store(s, 0, load(wide, 1, v), v)}"


def memory_calls():
    """Each takes the wide lanes, the stored array, a mask and offsets; then start and stride."""
    mask, far, near = load("bool", 2), load("i64", 3), load("i32", 3)
    for s in DTYPES:
        wide, p = WIDE.get(s, s), f"({element(s)} *)a[1] + k[0]"
        value = load(wide, 0)
        yield f"load_masked_{s}", store(wide, 0, f"load_masked_v{s}({p}, {mask})")
        yield f"load_if_{s}", store(wide, 0, f"load_if_v{s}({p}, k[1])")
        yield f"load_strided_{s}", store(wide, 0, f"load_strided_v{s}({p}, k[1], {mask})")
        yield f"gather_{s}", store(wide, 0, f"gather_v{s}({p}, {far}, {mask})")
        yield f"gather32_{s}", store(wide, 0, f"gather32_v{s}({p}, {near}, {mask})")
        yield f"store_masked_{s}", f"store_masked_v{s}({p}, {value}, {mask});"
        far_store = f"store_masked_far_v{s}({p}, {value}, {mask}, 1); stream_fence();"
        yield f"store_masked_far_{s}", far_store
        yield f"store_strided_{s}", f"store_strided_v{s}({p}, k[1], {value}, {mask});"
        yield f"scatter_{s}", f"scatter_v{s}({p}, {far}, {value}, {mask});"
        yield f"stream_{s}", f"stream_v{s}({p}, {value}); stream_fence();"


def packed_calls():
    """Each takes the wide lanes and the stored array; then the start."""
    for s, count in PACKED.items():
        wide, p = WIDE.get(s, s), f"({element(s)} *)a[1] + k[0]"
        values = (f"load_v{wide}(AT({element(wide)}, 0) + {n} * NPG_LANES)" for n in range(count))
        arguments = ", ".join([p, *values])
        for far, verb in enumerate(("store", "stream")):
            yield f"{verb}_packed_{s}", f"store_packed_v{s}({arguments}, {far}); stream_fence();"


def tile_calls():
    """Each takes the tile and the tensor; then start, pitch, lane stride, step, count, lanes."""
    for bits in (8, 16, 32, 64):
        p = f"(uint{bits}_t *)a[1] + k[0]"
        yield f"load_tile_{bits}", f"load_tile_{bits}(a[0], k[1], {p}, k[2], k[3], k[4], k[5]);"
        yield f"store_tile_{bits}", f"store_tile_{bits}({p}, k[2], k[3], a[0], k[1], k[4], k[5]);"
        for n in (2, 3, 4, 6, 8):
            yield f"load_records{n}_{bits}", f"load_records_{bits}(a[0], k[1], {p}, {n}, k[5]);"
            yield f"store_records{n}_{bits}", f"store_records_{bits}({p}, a[0], k[1], {n}, k[5]);"


def lane_calls():
    for t in (*NUMBERS, "bool"):
        for stem in ("evens", "odds"):
            yield f"{stem}_{t}", store(t, 0, f"{stem}_v{t}({load(t, 1)}, {load(t, 2)}, k[0])")
        yield f"lane_{t}", store(t, 0, f"splat_v{t}(lane_v{t}({load(t, 1)}, k[0]))")
    for t in INTEGERS:
        for stem in ("shl_by", "shr_by"):
            yield f"{stem}_{t}", store(t, 0, f"{stem}_v{t}({load(t, 1)}, k[0])")
    for t in ("i32", "u32"):
        yield f"mul_by_{t}", store(t, 0, f"mul_by_v{t}({load(t, 1)}, k[0])")
    yield from ((f"iota_{t}", store(t, 0, f"iota_v{t}()")) for t in ("i32", "i64"))
    yield from ((f, store("bool", 0, f"{f}(k[0])")) for f in ("lanes_below", "lanes_from"))
    yield from ((f, store("bool", 0, f"{f}_vbool({load('bool', 1)})", "")) for f in ("any", "all"))


CALLS = dict([*elementwise_calls(), *memory_calls(), *packed_calls(), *tile_calls(), *lane_calls()])
NUMBERED = {name: number for number, name in enumerate(CALLS)}


def calls_header():
    functions = [
        f"CALL({name}) {{ {'' if 'EACH' in body else 'const i64 i = 0; (void)i;'} {body} }}"
        for name, body in CALLS.items()
    ]
    table = ", ".join(f"call_{name}" for name in CALLS)
    return "\n".join([*functions, f"static void (*calls[])(void **, const i64 *) = {{{table}}};"])


class Probe:
    def __init__(self, folder, target, compiler, emulator=()):
        self.lanes = target.lanes
        self.fused = target.name != "x86-64-v2"
        (folder / "calls.h").write_text(calls_header())
        program, source = folder / "probe", Path(__file__).with_name("probe.c")
        includes = ("-Wall", "-Werror", f"-I{HEADERS}", f"-I{folder}")
        command = [compiler[0], *FLAGS, *compiler[1:], *target.flags, *includes]
        subprocess.run([*command, source, "-o", program, "-lm"], check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*emulator, program], **pipes)

    def close(self):
        self.process.communicate()

    def call(self, name, arrays, *integers, at_end=True):
        """Run the call, which changes the arrays in place. Returns the first of them."""
        request = np.zeros(18, np.int64)
        request[:2] = NUMBERED[name], at_end
        request[2 : 2 + len(arrays)] = [array.nbytes for array in arrays]
        request[10 : 10 + len(integers)] = integers
        self.process.stdin.write(b"".join(array.tobytes() for array in (request, *arrays)))
        self.process.stdin.flush()
        for array in arrays:
            assert self.process.stdout.readinto(array.view(np.uint8)), f"{name} crashed"
        return arrays[0]

    def apply(self, name, *operands):
        """An elementwise operation, whose scalar and vector forms must give the same bits."""
        count = len(operands[0])
        padded = [np.resize(operand, -(-count // 16) * 16) for operand in operands]
        size, dtype = len(padded[0]), DTYPES[RESULTS[name]]
        scalar, vector = (
            self.call(v + name, [np.empty(size, dtype), *padded], size)[:count] for v in ("", "v")
        )
        assert_same(scalar, vector, f"{name}, scalar against vector", *operands)
        return vector


def assert_same(got, wanted, what="", *operands):
    """Bit for bit, but any NaN is as good as another."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    bits = f"u{got.itemsize}"
    wrong = (got.view(bits) != wanted.view(bits)) & ((got == got) | (wanted == wanted))
    if wrong.any():
        shown = [array[wrong][:6] for array in (got, wanted, *operands)]
        raise AssertionError(f"{what}: got {shown[0]}, not {shown[1]}, from {shown[2:]}")


def edge_values(name):
    """The values of a type at which something tends to go wrong."""
    dtype = DTYPES[name]
    if name == "bool":
        return np.array([False, True])
    wholes = [0, 1, 2, 3, 5, 7, 31, 32, 33, 41, 63, 64, 255, 256]
    wholes += [2**power + step for power in (15, 24, 31, 32, 50, 53, 63) for step in (-1, 0, 1)]
    if "f" not in name:
        return np.array([n * sign % 2**64 for n in wholes for sign in (1, -1)], "u8").astype(dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [info.max, info.tiny, info.smallest_subnormal, info.eps, np.inf, np.nan, 2.0**64]
    sizes = np.array([*wholes, 0.1, 0.5, 0.75, 1.5, 2.5, *limits], np.float64).astype(dtype)
    return np.concatenate([sizes, -sizes])


def random_values(name, count, rng):
    """Half have any bits, and half are small."""
    dtype = DTYPES[name]
    if name == "bool":
        return rng.random(count) < 0.5
    small = rng.normal(0, 30, count // 2)
    small = small if "f" in name else small.astype(np.int64)
    any_bits = np.frombuffer(rng.bytes((count - len(small)) * dtype.itemsize), dtype)
    return np.concatenate([small.astype(dtype), any_bits])


def operands_of(*names):
    """Every combination of edge values, and then random ones."""
    rng = np.random.default_rng(0)
    grids = np.meshgrid(*(edge_values(name) for name in names))
    pairs = zip(names, grids, strict=True)
    return [np.concatenate([grid.ravel(), random_values(name, 4096, rng)]) for name, grid in pairs]
