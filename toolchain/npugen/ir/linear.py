"""Just enough algebra to compare sizes and subscripts."""

from __future__ import annotations

from collections import Counter

from npugen.ir.expr import Call, Const, Expr, walk

# Each term's coefficient, with the constant under None. What is not linear is one term.
Linear = dict[Expr | None, int]


def linear(expr: Expr) -> Linear:
    forms: dict[Expr, Linear] = {}
    for node in walk([expr]):
        match node:
            case Const(_, int(number)):
                forms[node] = {None: number}
            case Call(_, "add" | "sub" as op, (a, b)):
                forms[node] = combine((1, forms[a]), (1 if op == "add" else -1, forms[b]))
            case Call(_, "neg", (a,)):
                forms[node] = combine((-1, forms[a]))
            case Call(_, "mul", (Const(_, int(factor)), a) | (a, Const(_, int(factor)))):
                forms[node] = combine((factor, forms[a]))
            case _:
                forms[node] = {node: 1}
    return forms[expr]


def combine(*scaled: tuple[int, Linear]) -> Linear:
    total: Counter[Expr | None] = Counter()
    for factor, form in scaled:
        total.update({term: factor * coefficient for term, coefficient in form.items()})
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def constant_of(form: Linear) -> int | None:
    return form.get(None, 0) if form.keys() <= {None} else None


def difference(a: Expr, b: Expr) -> int | None:
    """`a - b`, where that is the same at all sizes."""
    return constant_of(combine((1, linear(a)), (-1, linear(b))))
