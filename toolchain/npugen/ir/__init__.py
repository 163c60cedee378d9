"""Formulas as typed stages, and the NumPy reference that says what they mean."""

from npugen.ir.binaries import BinaryPlan, plan_binaries
from npugen.ir.compiler import compile_program
from npugen.ir.reference import evaluate

__all__ = ["BinaryPlan", "compile_program", "evaluate", "plan_binaries"]
