"""The derivative of each operation and function. Where there is a kink, it is PyTorch's."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import cache

from npugen.ir.expr import Call, Expr
from npugen.ir.numbers import Value
from npugen.ir.promotion import Type
from npugen.ir.rules import Rules
from npugen.ir.syntax import Formula
from npugen.ir.translate import Translator
from npugen.runtime.dtypes import DType
from npugen.spec.source import Text

# The gradient of each operand `a`, `b` and `c`, where the result `y` has the gradient `g`. A last
# `else 0` is a branch that is not taken, and an operand without a formula has no gradient.
DERIVATIVES: dict[str, tuple[str, ...]] = {
    "add": ("g", "g"),
    "sub": ("g", "-g"),
    "mul": ("g * b", "g * a"),
    "div": ("g / b", "-g * y / b"),
    "neg": ("-g",),
    "fma": ("g * b", "g * a", "g"),
    "mod": ("g", "-g * (a // b)"),
    "fmod": ("g", "-g * trunc(a / b)"),
    "pow": (
        "g * b * a ** (b - 1) if b != 0 else 0",
        "g * y * log(a) if a != 0 or b < 0 else 0",
    ),
    "abs": ("g * sign(a)",),
    "copysign": ("g * sign(a) * copysign(1, b)",),
    "max": (
        "(0.5 * g if a == b else g) if not a < b else 0",
        "(0.5 * g if a == b else g) if not b < a else 0",
    ),
    "min": (
        "(0.5 * g if a == b else g) if not a > b else 0",
        "(0.5 * g if a == b else g) if not b > a else 0",
    ),
    "relu": ("g if not a <= 0 else 0",),
    "clip": (
        "g if b <= a <= c else 0",
        "g if a < b < c else 0",
        "g if a > c or b > c else 0",
    ),
    "sqrt": ("0.5 * g / y",),
    "rsqrt": ("-0.5 * g * y * y * y",),
    "exp": ("g * y",),
    "exp2": ("g * y * log(2)",),
    "expm1": ("g * exp(a)",),
    "log": ("g / a",),
    "log2": ("g / (a * log(2))",),
    "log10": ("g / (a * log(10))",),
    "log1p": ("g / (1 + a)",),
    "sigmoid": ("g * y * (1 - y)",),
    "softplus": ("g * sigmoid(a)",),
    "silu": ("g * sigmoid(a) * (1 + a * (1 - sigmoid(a)))",),
    "erf": ("g * (2 / sqrt(pi)) * exp(-(a * a))",),
    "erfc": ("-g * (2 / sqrt(pi)) * exp(-(a * a))",),
    "sin": ("g * cos(a)",),
    "cos": ("-g * sin(a)",),
    "tan": ("g * (1 + y * y)",),
    "asin": ("g * rsqrt(1 - a * a)",),
    "acos": ("-g * rsqrt(1 - a * a)",),
    "atan": ("g / (1 + a * a)",),
    "atan2": ("g * b / (a * a + b * b)", "-g * a / (a * a + b * b)"),
    "sinh": ("g * cosh(a)",),
    "cosh": ("g * sinh(a)",),
    "tanh": ("g * (1 - y * y)",),
    "asinh": ("g * rsqrt(a * a + 1)",),
    "acosh": ("g * rsqrt(a * a - 1)",),
    "atanh": ("g / (1 - a * a)",),
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "floordiv", "sign", "random"), ()),
}

_RULES = Rules(DType.FLOAT64, keeps_functions=True)


class _Rule(Translator):
    def __init__(self, formula: Formula, names: Mapping[str, Expr]) -> None:
        super().__init__(formula, _RULES)
        self.names = names

    def name(self, node: ast.Name) -> Value:
        if (expr := self.names.get(node.id)) is None:
            return self.constant(node, self.names, "")
        return _RULES.cast(Value(expr, Type(expr.dtype)), DType.FLOAT64)


@cache
def _formula(text: str) -> Formula:
    return Formula(Text(text))


def derivative(node: Call, position: int, result: Expr, gradient: Expr) -> Expr:
    """The gradient of one operand. `result` has the value of `node`, and may be cheaper."""
    text = DERIVATIVES[node.op][position]
    if node.op == "mul" and node.args[0] is node.args[1]:
        text = "0" if position else "2 * g * a"
    names = dict(zip("abc", node.args, strict=False)) | {"y": result, "g": gradient}
    return _Rule(_formula(text), names).value(_formula(text).expression()).expr
