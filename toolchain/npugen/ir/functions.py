"""The functions of the formula language, and what to write for those that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import partial

from npugen.ir import numbers
from npugen.ir.numbers import Value
from npugen.ir.operations import OPERATIONS, Typing
from npugen.ir.promotion import Type
from npugen.ir.rules import Rules
from npugen.runtime.dtypes import DType
from npugen.spec.diagnostics import error, suggest

_ZERO, _ONE, _INFINITY = map(numbers.literal, (0, 1, math.inf))


def _operation(op: str, rules: Rules, *values: Value) -> Value:
    return rules.apply(op, *values)


def _clip(rules: Rules, x: Value, low: Value, high: Value) -> Value:
    return rules.apply("min", rules.apply("max", x, low), high)


def _sign(rules: Rules, x: Value) -> Value:
    if not x.dtype.is_float:
        is_natural = x.dtype.is_unsigned or x.dtype is DType.BOOL
        return _clip(rules, x, _ZERO if is_natural else numbers.literal(-1), _ONE)
    size = rules.apply("abs", x)
    return rules.apply(
        "select", rules.apply("gt", size, _ZERO), rules.apply("copysign", _ONE, x), size
    )


def _softplus(rules: Rules, x: Value) -> Value:
    x = rules.apply("mul", x, numbers.literal(1.0)) if not x.dtype.is_float else x
    small = rules.apply("exp", rules.apply("neg", rules.apply("abs", x)))
    return rules.apply("add", rules.apply("max", x, _ZERO), rules.apply("log1p", small))


def _trunc(rules: Rules, x: Value) -> Value:
    if not x.dtype.is_float:
        return x
    return rules.apply("copysign", rules.apply("floor", rules.apply("abs", x)), x)


def _fmod(rules: Rules, a: Value, b: Value) -> Value:
    """The remainder with the sign of `a`, where `%` has that of `b`."""
    if rules.common(a, b).dtype.is_float:
        a, b = (rules.apply("copysign", x, x) if not x.dtype.is_float else x for x in (a, b))
        sizes = (rules.apply("abs", x) for x in (a, b))
        return rules.apply("copysign", rules.apply("mod", *sizes), a)
    floored = rules.apply("mod", a, b)
    differ = rules.apply("ne", *(rules.apply("lt", x, _ZERO) for x in (a, b)))
    is_past = numbers.logical("and", differ, floored)
    return rules.apply("select", is_past, rules.apply("sub", floored, b), floored)


def _whole(name: str, x: Value) -> None:
    if x.dtype.is_float:
        help = "cast first, as in `int64(x)`"
        raise error("type-mismatch", f"`{name}` takes integers, not a float", None, help)


def _popcount(rules: Rules, x: Value) -> Value:
    """A negative number has the bits of the narrowest signed type that holds all its values."""
    _whole("popcount", x)
    limits = None if x.type.weak else x.type.limits
    narrow = (t for t in (DType.INT8, DType.INT16) if limits and limits.fit(t))
    bits = DType(f"uint{8 * next(narrow, x.dtype.wide).itemsize}")
    word = DType.UINT64 if bits is DType.UINT64 else DType.UINT32
    count = numbers.call(word, "count_bits", numbers.cast(rules.cast(x, bits), word))
    return rules.cast(Value(count, Type(word)), DType.UINT8)


def _random(rules: Rules, seed: Value, counter: Value) -> Value:
    words = []
    for value in (seed, counter):
        _whole("random", value)
        wide = rules.cast(value, DType.UINT64)
        halves = wide, rules.apply("shr", wide, numbers.literal(32))
        words += [numbers.cast(half, DType.UINT32) for half in halves]
    bits = Value(numbers.call(DType.UINT32, "threefry", *words), Type(DType.UINT32))
    top = rules.cast(rules.apply("shr", bits, numbers.literal(8)), DType.INT32)
    return rules.apply("mul", rules.cast(top, DType.FLOAT32), numbers.literal(2.0**-24))


# Each function's number of arguments, where None is two or more, and how it is typed.
FUNCTIONS: dict[str, tuple[int | None, Callable[..., Value]]] = {
    **{
        op: (None if row.typing is Typing.EXTREMUM else row.arity, partial(_operation, op))
        for op, row in OPERATIONS.items()
        if row.is_function
    },
    "clip": (3, _clip),
    "sign": (1, _sign),
    "relu": (1, lambda rules, x: rules.apply("max", x, _ZERO)),
    "softplus": (1, _softplus),
    "silu": (1, lambda rules, x: rules.apply("mul", x, rules.apply("sigmoid", x))),
    "isinf": (1, lambda rules, x: rules.apply("eq", rules.apply("abs", x), _INFINITY)),
    "isfinite": (1, lambda rules, x: rules.apply("lt", rules.apply("abs", x), _INFINITY)),
    "trunc": (1, _trunc),
    "fmod": (2, _fmod),
    "popcount": (1, _popcount),
    "random": (2, _random),
    **{dtype.value: (1, partial(Rules.cast, to=dtype)) for dtype in DType},
}

_OTHER_NAMES = {
    **{f"arc{x}": f"a{x}" for x in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"maximum": "max", "minimum": "min", "amax": "max", "amin": "min", "clamp": "clip"},
    **{"power": "pow", "fabs": "abs", "absolute": "abs", "ln": "log", "rint": "round"},
    **{"expit": "sigmoid", "swish": "silu", "gammaln": "lgamma", "product": "prod"},
    **{"sort": "sorted", "average": "mean"},
}
_RECIPES = {
    "where": "write `a if condition else b`",
    "int": "name the dtype, as in `int64(x)`",
    "float": "name the dtype, as in `float32(x)`; infinity is `inf`",
    "cumsum": "write `y[t] = sum(x[k] for k in range(t + 1))`, which takes linear time",
    "cumprod": "write `y[t] = prod(x[k] for k in range(t + 1))`, which takes linear time",
    "median": "write `sorted(x[k] for k in N)[N // 2]`",
    "topk": "write `argsort(((k, x[k]) for k in N), reverse=True)[r]`",
    "bincount": "write `y[b] = 0`, and then `y[bin[i]] += 1`",
}


def help_for(name: str, built_in: Collection[str], own: Collection[str]) -> str:
    """A near spelling among the built-in names is other mathematics, as `sin` is beside `sinc`."""
    if (same := _OTHER_NAMES.get(name.lower(), name.lower())) in built_in:
        return f"did you mean `{same}`?"
    listed = ", ".join(x for x in (*own, *built_in) if x not in set(DType))
    return _RECIPES.get(name) or suggest(name, own, f"choose from {listed}")
