"""The verifier and the interpreter each find the faults that they are there for."""

from dataclasses import replace

import numpy as np
import pytest
from formulas import program
from lower.plans import TARGET

from npugen.ir.arith.algebra import add
from npugen.ir.expr import integer
from npugen.ir.grid import Precision
from npugen.ir.reference import Evaluation
from npugen.loops.blocks import statements, transform
from npugen.loops.interpreter import Interpreter
from npugen.loops.layout import flattened
from npugen.loops.nest import Assign, Fold, Loop, Mode, Order, Store
from npugen.loops.plan import Plan
from npugen.loops.verifier import InvalidNest, verify
from npugen.lower.pipeline import run

SUMS = program("y[i] = sum(x[i, k] for k in N)", {"x": "float32 M, N"}, {"y": "float32 M"})
NEST = run(Plan(SUMS, TARGET, tuned=False), [], through="masks").body
X = np.arange(12, dtype=np.float32).reshape(3, 4)
COUNTER = next(x.var for x in statements(NEST) if isinstance(x, Loop) and x.var.name == "k")


def changed(kind, change):
    return transform(NEST, lambda x: change(x) if isinstance(x, kind) else [x])


def interpreted(nest):
    call = Evaluation(SUMS, Precision())
    call.bind({"x": X}, {})
    return Interpreter(call).run(flattened(nest))["y"]


def test_a_sound_nest_passes_both():
    verify(NEST)
    assert interpreted(NEST).tolist() == X.sum(axis=1).tolist()


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (Fold, lambda x: [], "not defined"),
        (Store, lambda x: [replace(x, subscripts=(COUNTER,))], "`k` is not defined"),
        (Store, lambda x: [replace(x, value=integer(1))], "int64 stands for float32"),
        (Assign, lambda x: [replace(x, when=integer(1))], "int64 stands for bool"),
        (Loop, lambda x: [replace(x, order=Order.FREE)], "independent, but they all update"),
        (Loop, lambda x: [replace(x, mode=Mode.VECTOR)], "inside the vector loop"),
        (Loop, lambda x: [replace(x, mode=Mode.VECTOR, order=Order.KEPT)], "keep its order"),
        (Loop, lambda x: [replace(x, body=(x,))], "bound twice"),
        (Loop, lambda x: [replace(x, step=0)], "does not advance"),
    ],
)
def test_the_verifier_refuses(kind, change, message):
    with pytest.raises(InvalidNest, match=message):
        verify(changed(kind, change))


def test_the_interpreter_refuses_an_access_outside_a_buffer():
    with pytest.raises(InvalidNest, match="none at 3"):
        interpreted(changed(Store, lambda x: [replace(x, subscripts=(add(*x.subscripts, 1),))]))


def test_an_element_that_was_never_written_shows():
    assert np.isnan(interpreted(changed(Store, lambda x: []))).all()
