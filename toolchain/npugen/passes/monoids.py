"""Turning each reducer into a monoid, so that later passes may cut any range as its laws allow."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cache

from npugen.ir.arith.algebra import (
    ZERO,
    add,
    all_of,
    call,
    cast,
    is_fixed,
    mul,
    product,
    select,
    sub,
)
from npugen.ir.expr import (
    FALSE,
    TRUE,
    Call,
    Component,
    Const,
    Expr,
    Reduction,
    Var,
    free_in,
    rewriter,
    substitute,
    walk,
)
from npugen.ir.program import Program, map_stage
from npugen.ir.reducers import ARG_EXTREMA
from npugen.loops.nest import Monoid
from npugen.loops.plan import Plan
from npugen.passes.nans import has_nan
from npugen.passes.substitution import Instantiation
from npugen.runtime.dtypes import DType

COMBINERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}


def make_monoids(plan: Plan) -> Plan:
    assumed: list[Expr] = []
    redone = cache(_redone)

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Component) or node.reduction.reducer.sorts:
            return node
        if isinstance(node.reduction.reducer, Monoid):
            return node
        if node.reduction.reducer.name in ARG_EXTREMA:
            return best_of(node.reduction, assumed if plan.tuned else None)[node.position]
        if not may_reorder_to_nan(node.reduction):
            return replace(node, reduction=with_monoid(node.reduction))
        if plan.redoes_folds:
            return redone(node.reduction)[node.position]
        folded = with_monoid(node.reduction)
        assert isinstance(folded.reducer, Monoid)
        watched = replace(folded.reducer, distrusts_nan=True)
        return replace(node, reduction=replace(folded, reducer=watched))

    rewrite = rewriter(rule)
    stages = [map_stage(stage, rewrite) for stage in plan.program.stages]
    return plan.with_stages(stages).assuming(assumed)


def may_reorder_to_nan(reduction: Reduction) -> bool:
    """True of a user's reducer, and of a product, whose pieces may overflow and underflow."""
    reducer = reduction.reducer
    is_float = any(value.dtype.is_float for value in reduction.values)
    return is_float and reducer.associative and (bool(reducer.combine) or reducer.name == "prod")


def with_monoid(reduction: Reduction) -> Reduction:
    return (plain_monoid if reduction.reducer.name in COMBINERS else _written)(reduction)


def _redone(reduction: Reduction) -> tuple[Expr, ...]:
    """The state of a fold or, if that has a NaN, of a second one in order. That is else empty."""

    def state(of: Reduction) -> list[Expr]:
        return [Component(value.dtype, of, at) for at, value in enumerate(reduction.values)]

    reordered = state(with_monoid(reduction))
    failed = has_nan(reordered)
    again = Instantiation({}).reduction(reduction)
    first, *others = again.axes
    again = replace(
        again,
        axes=(replace(first, stop=select(failed, first.stop, first.start)), *others),
        reducer=replace(again.reducer, associative=False, commutative=False),
    )
    pairs = zip(state(with_monoid(again)), reordered, strict=True)
    return tuple(select(failed, *pair) for pair in pairs)


def _variables(side: str, **dtypes: DType) -> tuple[Var, ...]:
    return tuple(Var(dtype, f"{side}.{name}") for name, dtype in dtypes.items())


def _built_in(name: str, identity: tuple[Expr, ...], dtype: DType) -> Monoid:
    (a,), (b,) = (_variables(side, **{name: dtype}) for side in "ab")
    combine = (call(COMBINERS[name], a, b),)
    return Monoid(name, identity, (a,), (b,), combine, items=(b,), step=combine)


def plain_monoid(reduction: Reduction) -> Reduction:
    reducer, (value,) = reduction.reducer, reduction.values
    monoid = _built_in(reducer.name, reducer.identity, value.dtype)
    monoid = replace(monoid, associative=reducer.associative, commutative=reducer.commutative)
    if monoid.is_float_sum and isinstance(value, Call) and value.op == "mul":
        # Stages are not inlined yet, so this fused multiply-add crosses none of them.
        x, y = _variables("item", x=value.dtype, y=value.dtype)
        monoid = replace(monoid, items=(x, y), step=(call("muladd", x, y, *monoid.left),))
        return replace(reduction, reducer=monoid, values=value.args)
    return replace(reduction, reducer=monoid)


def _written(reduction: Reduction) -> Reduction:
    """A user's identity need not be neutral, so a flag keeps empty pieces out of merges."""
    old = reduction.reducer
    if not old.associative:
        monoid = Monoid(
            old.name, old.identity, old.left, (), (), False, False, old.right, old.combine
        )
        return replace(reduction, reducer=monoid)
    # The laws allow any grouping, and so any rounding: literal items fold away, products fuse.
    literals = {
        b: x for b, x in zip(old.right, reduction.values, strict=True) if isinstance(x, Const)
    }
    step = _contracted(tuple(substitute(value, literals) for value in old.combine))
    a_seen, b_seen = (Var(DType.BOOL, f"{side}.seen", serial=-1) for side in "ab")
    merged = (
        select(a_seen, select(b_seen, both, a), b)
        for a, b, both in zip(old.left, old.right, old.combine, strict=True)
    )
    monoid = Monoid(
        old.name,
        identity=(*old.identity, FALSE),
        left=(*old.left, a_seen),
        right=(*old.right, b_seen),
        combine=(*merged, call("or", a_seen, b_seen)),
        commutative=old.commutative,
        items=old.right,
        step=(*step, TRUE),
    )
    return replace(reduction, reducer=monoid)


def _contracted(values: tuple[Expr, ...]) -> tuple[Expr, ...]:
    uses = Counter(operand for node in walk(values) for operand in node.operands) + Counter(values)

    @cache
    def contract(node: Expr) -> Expr:
        if isinstance(node, Call) and node.op == "add" and node.dtype.is_float:
            for a, b in (node.args, node.args[::-1]):
                if isinstance(b, Const) and b.value == 0:
                    return contract(a)
                if isinstance(b, Call) and b.op == "mul" and uses[b] == 1:
                    return call("muladd", *map(contract, (*b.args, a)))
        return node.with_operands(tuple(map(contract, node.operands)))

    return tuple(map(contract, values))


def best_of(
    reduction: Reduction, assumed: list[Expr] | None, *, whole: bool = True
) -> tuple[Expr, Expr]:
    """argmax and argmin. The state also holds the position, so that ties survive any merge.

    Unless `whole`, the results must also be right for a part of the range.
    """
    label, value = reduction.values
    extents = [call("max", sub(axis.stop, axis.start), 0) for axis in reduction.axes]
    numbered = free_in(extents[1:]).isdisjoint(axis.var for axis in reduction.axes)
    position: Expr = ZERO
    for axis, extent in zip(reduction.axes, extents, strict=True) if numbered else ():
        position = add(mul(position, extent), sub(axis.var, axis.start))
    count = product(extents)
    label_is_position = numbered and label is position
    if assumed is not None and numbered and is_fixed(count):
        assumed.append(call("lt", count, int(DType.INT32.highest)))
        position = cast(DType.INT32, position)
    # Where nothing is skipped, a state that never moved means that all were equal to the identity.
    mend_later = whole and label_is_position and reduction.when is TRUE

    dtypes = {"value": value.dtype, "position": position.dtype}
    if not label_is_position:
        dtypes["label"] = label.dtype
    a, b = _variables("a", **dtypes), _variables("b", **dtypes)
    nowhere = Const(position.dtype, -1)
    unset = call("eq", a[1], nowhere)
    is_better = _beats(reduction.reducer.name, b[0], a[0])
    take = is_better if mend_later else call("or", is_better, unset)
    earlier = all_of(
        [call("not", substitute(is_better, {a[0]: b[0], b[0]: a[0]})), call("lt", b[1], a[1])]
    )
    wins = call("or", take, earlier)
    if not mend_later:
        wins = call("and", call("ne", b[1], nowhere), wins)
    no_label, worst = reduction.reducer.identity
    # The best value moves exactly when the new one beats it, and need not wait for a comparison.
    best, moved = call(reduction.reducer.name.removeprefix("arg"), a[0], b[0]), is_better
    if value.dtype.is_float:
        best = call("highest" if reduction.reducer.name == "argmax" else "lowest", a[0], b[0])
        moved = Call(DType.BOOL, "differs", (best, a[0]))
    moved = moved if mend_later else call("or", moved, unset)
    step = [best, *(select(moved, y, x) for x, y in zip(a[1:], b[1:], strict=True))]
    monoid = Monoid(
        reduction.reducer.name,
        identity=(worst, nowhere, no_label)[: len(a)],
        left=a,
        right=b,
        combine=tuple(select(wins, y, x) for x, y in zip(a, b, strict=True)),
        commutative=numbered,
        items=b,
        step=tuple(step),
        in_order=True,
    )
    folded = replace(reduction, reducer=monoid, values=(value, position, label)[: len(a)])
    state = [Component(var.dtype, folded, at) for at, var in enumerate(a)]
    if not label_is_position:
        return state[2], state[0]
    found: Expr = state[1]
    if mend_later:
        filled = all_of(call("gt", extent, 0) for extent in extents)
        found = select(filled, call("max", found, Const(found.dtype, 0)), nowhere)
    return cast(label.dtype, found), state[0]


def _beats(name: str, new: Expr, old: Expr) -> Expr:
    if new.dtype is DType.BOOL:
        winner, loser = (new, old) if name == "argmax" else (old, new)
        return call("and", winner, call("not", loser))
    if not new.dtype.is_float:
        return call("gt" if name == "argmax" else "lt", new, old)
    # The first NaN beats everything.
    no_better = call("le" if name == "argmax" else "ge", new, old)
    return call("and", call("not", no_better), call("eq", old, old))


def may_start_again(program: Program) -> bool:
    """Whether a call may be abandoned to the variant that folds in order."""
    folds = (node.reduction for node in program.nodes() if isinstance(node, Component))
    return any(map(may_reorder_to_nan, folds))
