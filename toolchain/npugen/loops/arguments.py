"""The variables that stand for what the caller passes."""

from __future__ import annotations

from dataclasses import replace

from npugen.ir.arith.algebra import ZERO
from npugen.ir.expr import Expr, Kind, Var, rewriter
from npugen.loops.blocks import map_exprs
from npugen.loops.nest import twin
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType


class AttrValue(Var):
    """Item `position` of the attribute `attr`."""

    attr: str = ""
    position: int = 0


class Extent(Var):
    """The size of a stored axis of the argument `tensor`; the last axis is -1."""

    tensor: str = ""
    axis: int = -1


class Constancy(Var):
    """Whether the input `tensor` is the same in all the calls that share this call's store."""

    tensor: str = ""


# Whether this call is the one that fills the store.
STORE_IS_NEW = Var(DType.BOOL, "store_is_new", Kind.ATTR, serial=-1)


class Derived(Var):
    """A size that stands for `value`, which would clutter the loops and the proofs about them."""

    value: Expr = ZERO


def derived(name: str, value: Expr) -> Derived:
    return twin(Derived(DType.INT64, name, Kind.SIZE, value=value))


def define_sizes(plan: Plan) -> Plan:
    def rule(node: Expr) -> Expr:
        return rewrite(node.value) if isinstance(node, Derived) else node

    rewrite = rewriter(rule)
    wanted, cycles = (x and rewrite(x) for x in (plan.wanted, plan.cycles))
    plan = replace(plan, assumptions=tuple(map(rewrite, plan.assumptions)))
    return replace(plan, body=map_exprs(plan.body, rewrite), wanted=wanted, cycles=cycles)
