"""Random integer and division formulas, held exactly against Python's integers and NumPy.

NPUGEN_SEEDS=0:500 runs that range of seeds through kernels.
"""

import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest
from formulas import program, spec_text
from numpy.testing import assert_array_equal
from support import seeds

from npugen.ir import evaluate

pytestmark = [pytest.mark.slow, pytest.mark.each_toolchain]

SEEDS = seeds("0:1")
SHAPE = (7, 83)
NARROW = ("int8", "uint8", "int16", "uint16")
WIDE = ("int32", "uint32", "int64")
INTEGER_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
FLOAT_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@dataclass
class Term:
    """`value` is what Python or NumPy makes of `text`. It counts only where `valid` holds."""

    text: str
    value: object
    valid: object = True


class Drawing:
    """Inputs of some dtypes, and formulas over them."""

    def __init__(self, seed, dtypes):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs = {f"x{n}": self.array(self.random.choice(dtypes)) for n in range(3)}
        self.attr = self.random.choice([3, 100, 40_000, 2**21 + 1])

    def read(self):
        name = self.random.choice(list(self.inputs))
        if self.random.random() < 0.3:
            return Term(f"{name}[i, 0]", self.held(self.inputs[name][:, :1]))
        return Term(f"{name}[i, j]", self.held(self.inputs[name]))

    def held(self, array):
        return array

    def tree(self, depth):
        """Every operation has a read in it, as constants alone are folded in other types."""
        if depth == 0:
            return self.read()
        other = self.tree(depth - 1) if self.random.random() < 0.5 else self.leaf()
        return self.combined(*self.random.sample([self.tree(depth - 1), other], 2))


class Integers(Drawing):
    """32- and 64-bit integers wrap as in NumPy, with `arange` for an index."""

    def array(self, dtype):
        info = np.iinfo(dtype)
        values = self.numbers.integers(info.min, info.max, SHAPE, dtype, endpoint=True)
        values >>= self.numbers.integers(0, info.bits, SHAPE, dtype) * (values % 3 == 0)
        values[0] = self.numbers.choice(np.array([info.min, info.max, 0, 1], dtype), SHAPE[1])
        return values

    def leaf(self):
        i, j = map(self.held, np.ogrid[: SHAPE[0], : SHAPE[1]])
        number = self.random.choice([1, 2, 3, 7, 255, 1000, 65537, 2**30])
        leaves = [Term("j", j), Term("(i * N - j)", i * SHAPE[1] - j), Term("n", self.attr)]
        leaves += [Term("N", self.held(np.int64([SHAPE[1]]))), *[Term(str(number), number)] * 3]
        return self.random.choice(leaves)

    def combined(self, a, b):
        symbol = self.random.choice([*INTEGER_OPERATORS, *"+-**", "max", "abs"])
        valid = a.valid & b.valid
        if symbol == "max":
            return Term(f"max({a.text}, {b.text})", np.maximum(a.value, b.value), valid)
        if symbol == "abs":
            return Term(f"abs({a.text} - {b.text})", abs(a.value - b.value), valid)
        if symbol in ("<<", ">>"):
            b = Term(f"({b.text} & 15)", b.value & 15)
        if symbol in ("//", "%"):
            b = Term(f"({b.text} | 1)", b.value | 1)
        value = INTEGER_OPERATORS[symbol](a.value, b.value)
        return Term(f"({a.text} {symbol} {b.text})", value, valid)

    def formula(self):
        """A term, and the dtype to store it in."""
        term = self.tree(self.random.randint(1, 3))
        if self.random.random() < 0.3:
            divisor = self.random.choice([self.leaf, self.read])()
            top, bottom = (np.asarray(x.value * x.valid, np.float64) for x in (term, divisor))
            quotient = Term(f"float32({term.text} / {divisor.text})", np.float32(top / bottom))
            return Term(quotient.text, quotient.value, term.valid), "float32"
        dtype = self.random.choice(["int64", "int64", "int32", "uint32", "uint8"])
        stored = np.asarray(term.value * term.valid).astype(np.int64).astype(dtype)
        return Term(term.text, stored, term.valid), dtype


class NarrowIntegers(Integers):
    """8- and 16-bit integers are Python's, wherever every step stays within 64 bits."""

    def held(self, array):
        return array.astype(object)

    def combined(self, a, b):
        term = super().combined(a, b)
        term.valid = term.valid & np.asarray(abs(term.value) < 2**63, bool)
        return term


class Floats(Drawing):
    def array(self, dtype):
        scales = 10.0 ** self.numbers.choice([0, 0, 0, 0, 3, -3, 19, -19, -40], (SHAPE[0], 1))
        values = self.numbers.standard_normal(SHAPE) * scales
        values[0] = self.numbers.choice([0, -0.0, 1, 49, np.inf, np.nan], SHAPE[1])
        return values.astype(dtype)

    def leaf(self):
        number = self.random.choice([3, 10, 0.1, -41, 0.25, 255])
        return self.random.choice([Term(str(number), number), Term("n", self.attr), Term("N", 83)])

    def combined(self, a, b):
        symbol = self.random.choice("+-*//")
        return Term(f"({a.text} {symbol} {b.text})", FLOAT_OPERATORS[symbol](a.value, b.value))

    def formula(self):
        term = self.tree(self.random.randint(1, 3))
        if self.random.random() < 0.2:
            term = Term(f"sqrt({term.text})", np.sqrt(term.value))
        return term, term.value.dtype.name


KINDS = {
    "narrow": (NarrowIntegers, NARROW),
    "wide": (Integers, WIDE),
    "floats": (Floats, ("float32", "float32", "float32", "float64")),
}


def check(kind, seed, run):
    make, dtypes = KINDS[kind]
    drawing = make(seed, dtypes)
    with np.errstate(all="ignore"):
        terms, stored = zip(*(drawing.formula() for _ in range(6)), strict=True)
    compute = "\n".join(f"y{n}[i, j] = {term.text}" for n, term in enumerate(terms))
    inputs = {name: f"{array.dtype} M, N" for name, array in drawing.inputs.items()}
    outputs = {f"y{n}": f"{dtype} M, N" for n, dtype in enumerate(stored)}
    results = run((compute, inputs, outputs), {"attrs": {"n": {"type": "int"}}}, drawing)
    for term, got in zip(terms, results, strict=True):
        valid, wanted = (np.broadcast_to(x, SHAPE) for x in (term.valid, term.value))
        assert_array_equal(got[valid], wanted[valid], f"seed {seed}, {inputs}: {term.text}")


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_is_exact(kind):
    def run(spec, keys, drawing):
        return evaluate(program(*spec, **keys), drawing.inputs, {"n": drawing.attr}).values()

    for seed in range(60):
        check(kind, seed, run)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_kernel_is_exact(kind, seed, build_text):
    def run(spec, keys, drawing):
        return build_text(spec_text(*spec, **keys)).f(**drawing.inputs, n=drawing.attr)

    check(kind, seed, run)
