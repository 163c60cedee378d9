"""Computing each value once, in the outermost loop where it is known, under a name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from npugen.ir.arith.algebra import is_call_wide
from npugen.ir.expr import Call, Const, Expr, Kind, Var, walk
from npugen.ir.program import Role
from npugen.loops.blocks import statements, transform
from npugen.loops.nest import (
    UNSIZED,
    Allocate,
    Block,
    Do,
    If,
    Let,
    Load,
    Loop,
    Parallel,
    Prefetch,
    Statement,
    While,
    fresh,
)
from npugen.loops.plan import Plan
from npugen.runtime.dtypes import DType
from npugen.vectorise.values import Address, is_vector

# A value with more operations than this gets a line of its own.
_MOST_INLINE = 6


def hoist_allocations(plan: Plan) -> Plan:
    """Each task reserves its scratch once. By now only that of a sort depends on a loop."""

    def rule(statement: Statement) -> Iterator[Statement]:
        if isinstance(statement, Parallel):
            statement = replace(statement, body=_allocating_first(statement.body))
        yield statement

    return replace(plan, body=_allocating_first(transform(plan.body, rule)))


def _allocating_first(block: Block) -> Block:
    """A task keeps its own scratch, even inside a loop, as threads would else share it."""
    tasks = (x for x in statements(block) if isinstance(x, Parallel))
    theirs = {x.buffer for task in tasks for x in statements(task.body) if isinstance(x, Allocate)}
    own = (x for x in statements(block) if not (isinstance(x, Allocate) and x.buffer in theirs))
    found = dict.fromkeys(
        x for x in own if isinstance(x, Allocate) and UNSIZED not in x.buffer.shape
    )
    return (
        *found,
        *transform(block, lambda x: [] if isinstance(x, Allocate) and x in found else [x]),
    )


def name_values(plan: Plan) -> Plan:
    return replace(plan, body=named(plan.body))


def named(block: Block) -> Block:
    return _Namer().block(block, frozenset(), is_branch=False)


@dataclass
class _Scope:
    changes: frozenset[Var]
    is_branch: bool
    uses: Counter[Expr] = field(default_factory=Counter)
    written: list[Statement] = field(default_factory=list)
    known: dict[Expr, Var] = field(default_factory=dict)


class _Namer:
    def __init__(self) -> None:
        self.scopes: list[_Scope] = []

    def block(self, block: Block, changes: frozenset[Var], is_branch: bool) -> Block:
        roots = [expr for statement in block for expr in statement.exprs]
        uses = Counter(roots) + Counter(x for node in walk(roots) for x in node.operands)
        scope = _Scope(changes, is_branch, uses)
        self.scopes.append(scope)
        for statement in block:
            result = self._statement(statement)
            scope.written.append(result)
            stale = statement.changes
            scope.known = {x: var for x, var in scope.known.items() if stale.isdisjoint(x.free)}
        return tuple(self.scopes.pop().written)

    def _statement(self, statement: Statement) -> Statement:
        here = len(self.scopes) - 1
        if isinstance(statement, While):
            condition = self._tested(statement.condition, statement.changes)
            body = self.block(statement.body, statement.changes, False)
            return replace(statement, condition=condition, body=body)
        if isinstance(statement, Do):
            effect = statement.effect
            args = (self._value(arg, here)[0] for arg in effect.operands)
            return replace(statement, effect=effect.with_operands(tuple(args)))
        result = statement.map_exprs(lambda expr: self._value(expr, here)[0])
        # Hoisted, the loads that say what to fetch would be made by the calls that never do.
        fetches = (x for x in statement.children if isinstance(x, Prefetch) and x.accesses)
        if isinstance(statement, Parallel) or (isinstance(statement, If) and any(fetches)):
            return result.map_blocks(named)
        if isinstance(statement, Loop | If):
            is_branch = isinstance(statement, If)
            return result.map_blocks(lambda body: self.block(body, statement.changes, is_branch))
        return result

    def _tested(self, condition: Expr, changes: frozenset[Var]) -> Expr:
        """A loop's condition is worked out anew each time, but for the parts that stay the same."""
        if changes.isdisjoint(condition.free):
            return self._value(condition, len(self.scopes) - 1)[0]
        return condition.with_operands(tuple(self._tested(x, changes) for x in condition.operands))

    def _changed_in(self, expr: Expr) -> int:
        scopes = enumerate(self.scopes)
        return max((at for at, s in scopes if not s.changes.isdisjoint(expr.free)), default=0)

    def _home(self, expr: Expr) -> int:
        """The scope to compute it in: that of its newest input, but inside any branches there."""
        at = self._changed_in(expr)
        while at + 1 < len(self.scopes) and self.scopes[at + 1].is_branch:
            at += 1
        return at

    def _value(self, expr: Expr, user: int) -> tuple[Expr, int]:
        """`expr` for use in scope `user`, and how many operations are left inline in it."""
        if not expr.operands or _is_literal(expr):
            return expr, 0
        home = self._home(expr)
        for scope in self.scopes[self._changed_in(expr) : home + 1]:
            if expr in scope.known:
                return scope.known[expr], 0
        if isinstance(expr, Address):
            home = user
        parts = [self._value(operand, home) for operand in expr.operands]
        value, size = expr.with_operands(tuple(p for p, _ in parts)), 1 + sum(n for _, n in parts)
        if _is_predictable(expr):
            value = Call(value.dtype, "branch", value.operands)
        is_index = size == 1 and expr.dtype is DType.INT64 and not is_vector(expr)
        is_shared = self.scopes[-1].uses[expr] > 1 and not is_index
        is_inline = home >= user and not is_shared and size <= _MOST_INLINE
        if is_inline or isinstance(expr, Address):
            return value, size
        if is_shared and _is_plain_vector_load(expr):
            value = Call(value.dtype, "in_register", (value,))
        var = fresh(_hint(expr), expr.dtype, Kind.VECTOR if is_vector(expr) else Kind.VALUE)
        self.scopes[home].written.append(Let(var, value))
        self.scopes[home].known[expr] = var
        return var, 0


def _is_predictable(expr: Expr) -> bool:
    """True of a scalar choice by the counters alone, for which a branch adds nothing to a chain."""
    if not (isinstance(expr, Call) and expr.op == "select") or is_vector(expr):
        return False
    return all(var.kind is Kind.INDEX or is_call_wide(var) for var in expr.args[0].free)


def _is_literal(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op == "splat" and isinstance(expr.args[0], Const)


def _is_plain_vector_load(expr: Expr) -> bool:
    """The C compiler would repeat such a load for each use, though it may straddle two lines."""
    match expr:
        case Call(op="load", args=(Address(buffer=buffer),)):
            return buffer.role is Role.INPUT and buffer.dtype is DType.FLOAT32
    return False


def _hint(expr: Expr) -> str:
    match expr:
        case Load(buffer=buffer) | Call(args=(Address(buffer=buffer), *_)):
            return f"{buffer.name}_value"
        case Call(op="splat", args=(Var(name=name),)):
            return f"{name}_lanes"
    return "mask" if expr.dtype is DType.BOOL and is_vector(expr) else "t"
