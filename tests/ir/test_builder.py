"""Stages that are made with no spec."""

import numpy as np

from npugen.ir import evaluate
from npugen.ir.arith.algebra import call
from npugen.ir.builder import Builder, fold, index
from npugen.ir.grid import Precision
from npugen.ir.reference import Evaluation
from npugen.loops.interpreter import Interpreter
from npugen.lower.variants import plan_variants
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import TARGETS


def test_a_built_program_is_evaluated_and_lowered():
    builder = Builder("centred")
    m, n = builder.size("M"), builder.size("N")
    x = builder.input("x", DType.FLOAT32, m, n)
    i, j, k = index("i", m), index("j", n), index("k", n)
    (peak,) = builder.locals([i], ("peak", fold("max", x(i.var, k.var), k)))
    builder.output("y", DType.FLOAT32, [i, j], call("sub", x(i.var, j.var), peak(i.var)))
    program, given = builder.program(), np.random.default_rng(0).random((3, 5), np.float32)

    expected = given - given.max(axis=1, keepdims=True)
    np.testing.assert_array_equal(evaluate(program, {"x": given}, {})["y"], expected)
    bound = Evaluation(program, Precision())
    bound.bind({"x": given}, {})
    nest = plan_variants(program, TARGETS["x86-64-v3"])[0].through("nans").body
    np.testing.assert_array_equal(Interpreter(bound).run(nest)["y"], expected)
