"""Making every access safe by itself: a bound that its own loops do not prove becomes its `when`.

What the loops do prove is dropped, be it a choice or a whole check.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from npugen.ir.arith.algebra import ZERO, all_of, call, conjuncts, has_data, select, simplify, slack
from npugen.ir.arith.polynomial import polynomial, sort_key
from npugen.ir.arith.prover import in_range, proves
from npugen.ir.expr import FALSE, TRUE, Axis, Call, Const, Expr, Kind, Read, Var, rewriter, walk
from npugen.loops.blocks import loops, transform
from npugen.loops.nest import (
    UNSIZED,
    Assign,
    Check,
    Load,
    Loop,
    Mode,
    Statement,
    Store,
    load,
    only_if,
)
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType


def mask_loads(plan: Plan) -> Plan:
    by_var = {loop.var: loop for loop in loops(plan.body)}
    sure = (
        *plan.assumptions,
        *(x.condition for x in plan.program.requires if not has_data(x.condition)),
    )

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load):
            return masked(node)
        if slack(node) is not None:
            known = list(facts(node, node))
            if proves(known, node) or proves(known, call("not", node)):
                return TRUE if proves(known, node) else FALSE
        return _without_needless_select(simplify(node))

    def masked(node: Load) -> Load:
        if UNSIZED in node.buffer.shape:
            return node
        subscripts, unproved = list(node.subscripts), []
        for at, (subscript, size) in enumerate(
            zip(subscripts, map(rewrite, node.buffer.shape), strict=True)
        ):
            loop = by_var.get(subscript)  # type: ignore[call-overload]
            if loop and loop.start is ZERO and rewrite(loop.stop) is size:
                continue
            known = list(facts(node, subscript))
            goals = call("ge", subscript, 0), call("lt", subscript, size)
            inside = all_of(goal for goal in goals if not proves(known, goal))
            is_row = (at < len(subscripts) - 1 or node.buffer.mutable) and _is_picked(subscript)
            if is_row and proves(sure, call("ge", size, 1)):
                # Any row will do for one that is out of range, and its loads then need no mask.
                subscripts[at] = select(inside, subscript, 0)
            else:
                unproved.append(inside)
        return replace(node, subscripts=tuple(subscripts), when=all_of(unproved))

    def facts(node: Expr, subscript: Expr) -> Iterator[Expr]:
        yield from sure
        yield from value_ranges(subscript)
        yield from _loop_facts(node.free, by_var, rewrite)

    rewrite = rewriter(rule)

    products = (x for x in by_var.values() if x.mode is Mode.TENSOR)
    terms = {x for product in products for x in product.body if isinstance(x, Assign)}

    def visit(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Assign) and statement in terms:
            yield statement  # `tensorize` has seen to it that its loads are in range.
            return
        rewritten = statement.map_exprs(rewrite)
        is_proved = isinstance(rewritten, Check) and rewritten.condition is TRUE
        if is_proved or (isinstance(statement, Loop) and not statement.body):
            return
        if isinstance(statement, Loop) and isinstance(rewritten, Loop):
            # A loop's condition is one of the facts, and would prove itself.
            rewritten = replace(rewritten, when=statement.when)
        if isinstance(rewritten, Store) and rewritten.buffer.mutable:
            # Its check has passed, but memory stays safe even if an input has changed since.
            safe = masked(load(rewritten.buffer, *rewritten.subscripts))
            yield from only_if(safe.when, (replace(rewritten, subscripts=safe.subscripts),))
        else:
            yield rewritten

    return replace(plan, body=transform(plan.body, visit))


def _is_picked(subscript: Expr) -> bool:
    """Whether data alone decides it, and no counter is added to that."""
    is_counted = any(
        isinstance(x, Var) and x.kind is Kind.INDEX for x in polynomial(subscript).atoms
    )
    return not is_counted and any(x.is_data for x in subscript.free)


def _without_needless_select(node: Expr) -> Expr:
    """A masked load is 0 already wherever its mask is off."""
    match node:
        case Call(op="select", args=(condition, Load(when=when) as value, Const(value=other))):
            if repr(other) in ("0", "0.0") and set(conjuncts(condition)) <= set(conjuncts(when)):
                return value
    return node


def _loop_facts(
    used: frozenset[Var], by_var: dict[Var, Loop], rewrite: Callable[[Expr], Expr]
) -> Iterator[Expr]:
    """What holds wherever the variables in `used` are defined, and no more."""
    pending = sorted(used & by_var.keys(), key=sort_key)
    for var in pending:
        loop = by_var[var]
        yield from in_range(Axis(var, rewrite(loop.start), rewrite(loop.stop)))
        if var in used:
            yield from (c for c in conjuncts(loop.when) if c.free & by_var.keys() <= used)
        outer = (loop.start.free | loop.stop.free) & by_var.keys()
        pending += sorted(outer - set(pending), key=sort_key)


def value_ranges(expr: Expr, stored: Callable[[str], DType] | None = None) -> Iterator[Expr]:
    """The limits of the 8- and 16-bit integers that `expr` reads."""
    for node in walk([expr]):
        dtype = node.buffer.dtype if isinstance(node, Load) else node.dtype
        if isinstance(node, Read) and stored is not None:
            dtype = stored(node.tensor)
        if dtype.is_integer and dtype is not dtype.wide:
            yield call("ge", node, Const(dtype.wide, dtype.lowest))
            yield call("le", node, Const(dtype.wide, dtype.highest))
