"""Making a derived block as short as a person would write it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from npugen.gradient.blocks import Assignment, Block, How, Loop, Statement
from npugen.gradient.terms import plus
from npugen.gradient.workspace import Workspace
from npugen.ir.expr import Call, Component, Expr, Read, rewriter, walk


def tidied(space: Workspace, block: Block, results: Collection[str]) -> Block:
    """Only what the `results` need."""
    block = _live(space, block, frozenset(results))[0]
    block = _live(space, _shortened(space, block, results), frozenset(results))[0]
    return tuple(x.mapped(rewriter(_with_signs_outside)) for x in block)


def _live(space: Workspace, block: Block, needed: frozenset[str]) -> tuple[Block, frozenset[str]]:
    """The statements that count, and the tensors whose values they need at the start."""
    kept: list[Statement] = []
    for statement in reversed(block):
        if isinstance(statement, Loop):
            body, before = _live(space, statement.body, needed)
            while not before <= needed:
                body, before = _live(space, statement.body, needed := needed | before)
            if body:
                kept.append(Loop(statement.turn, body))
                needed |= Loop(statement.turn, ()).reads
        elif statement.tensor in needed:
            kept.append(statement)
            if statement.how is How.DEFINE and _is_first_piece(statement, block):
                needed = (needed | statement.reads) - statement.writes
            elif statement.how is How.SET and space.is_whole(statement):
                needed = needed - statement.writes | statement.reads
            else:
                needed |= statement.reads
    return tuple(reversed(kept)), needed


def _is_first_piece(definition: Assignment, block: Block) -> bool:
    return next(x for x in block if definition.tensor in x.writes) is definition


def _shortened(space: Workspace, block: Block, results: Collection[str]) -> Block:
    inner = (
        replace(x, body=_shortened(space, x.body, results)) if isinstance(x, Loop) else x
        for x in block
    )
    done: list[Statement] = []
    for statement in inner:
        done.append(_joined(space, statement, done))
    for at in range(len(done)):
        if isinstance(first := done[at], Assignment) and first.tensor not in results:
            done[at + 1 :] = _inlined(space, first, done[at + 1 :])
    return tuple(done)


def _joined(space: Workspace, update: Statement, before: list[Statement]) -> Statement:
    """`g = a` and then `g += b` become `g = a + b`. The first leaves `before`."""
    if not (isinstance(update, Assignment) and update.how is How.ADD):
        return update
    for at in reversed(range(len(before))):
        first = before[at]
        if update.tensor not in first.reads | first.writes:
            continue
        if not (isinstance(first, Assignment) and first.tensor == update.tensor):
            break
        is_settled = all(first.reads.isdisjoint(x.writes) for x in before[at + 1 :])
        is_recurrence = first.how is How.DEFINE and first.tensor in first.reads
        if not is_settled or is_recurrence or not space.is_whole(first):
            break
        del before[at]
        if space.is_whole(update) and update.tensor not in update.reads:
            value = plus(first.value_at(update.target.subscripts), update.value)
            return replace(update, how=first.how, value=value)
        before.append(first)
        break
    return update


def _inlined(space: Workspace, first: Assignment, rest: list[Statement]) -> list[Statement]:
    """In place of a mere copy, or of a helper that is used once, its readers get its value."""
    name = first.tensor
    readers = [at for at, x in enumerate(rest) if name in x.reads]
    if (
        first.how is not How.DEFINE
        or name in first.reads
        or not (readers and space.is_whole(first))
    ):
        return rest
    is_settled = all(first.reads.isdisjoint(x.writes) for x in rest[: readers[-1] + 1])
    is_copy = isinstance(first.value, Read) and not any(x.operands for x in first.value.subscripts)
    is_single = len(readers) == 1 and name in space.helpers and _reads_once(rest[readers[0]], name)
    if not (is_settled and (is_copy or is_single)) or any(name in x.writes for x in rest):
        return rest

    def rule(node: Expr) -> Expr:
        is_own = isinstance(node, Read) and node.tensor == name
        return first.value_at(node.operands) if is_own else node

    return [x.mapped(rewriter(rule)) for x in rest]


def _reads_once(reader: Statement, name: str) -> bool:
    """Whether it reads one element for each of its own, in its value and outside any reduction."""
    if isinstance(reader, Loop):
        return False
    nodes = list(walk(reader.exprs))
    found = [x for node in nodes for x in node.operands if isinstance(x, Read) and x.tensor == name]
    found += [x for x in reader.exprs if isinstance(x, Read) and x.tensor == name]
    folds = (x for x in nodes if isinstance(x, Component))
    is_outside = all(found[0] not in walk([x]) for x in folds) and found[0] in walk([reader.value])
    return len(found) == 1 and is_outside and {*found[0].subscripts} == {x.var for x in reader.axes}


def _with_signs_outside(node: Expr) -> Expr:
    """`a + -b * c` is `a - b * c`, but for the sign of a zero."""
    if isinstance(node, Component) and node.reduction.reducer.name == "sum":
        (term,) = node.reduction.values
        if isinstance(term, Call) and term.op == "neg" and term.dtype.is_float:
            return term.with_operands(
                (replace(node, reduction=replace(node.reduction, values=term.args)),)
            )
    if not (isinstance(node, Call) and node.dtype.is_float):
        return node
    negated = [x.operands[0] if isinstance(x, Call) and x.op == "neg" else None for x in node.args]
    match node.op, negated:
        case "neg", [Expr() as value]:
            return value
        case "mul" | "div", _ if any(negated):
            plain = node.with_operands(
                tuple(x or y for x, y in zip(negated, node.args, strict=True))
            )
            return plain if all(negated) else Call(node.dtype, "neg", (plain,))
        case "add" | "sub", [_, Expr() as value]:
            return Call(node.dtype, "sub" if node.op == "add" else "add", (node.args[0], value))
        case "add", [Expr() as value, _]:
            return Call(node.dtype, "sub", (node.args[1], value))
    return node
