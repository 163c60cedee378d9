"""Lowered plans to look at."""

from formulas import program

from npugen.ir import compile_program
from npugen.lower.variants import plan_variants
from npugen.resources import OPS
from npugen.runtime.targets import TARGETS
from npugen.spec import load_specs

TARGET = TARGETS["x86-64-v4"]


def bundled_program(file):
    specs = load_specs([OPS / file])
    (operator,) = specs.operators.values()
    return compile_program(operator, operator.columns[0], specs.reducers)


def variants(lowered):
    return {variant.name: variant.plan for variant in plan_variants(lowered, TARGET)}


def main_nest(*spec, **keys):
    return variants(program(*spec, **keys))["main"].body
