"""A block as the lines of a formula, with the shapes of the locals that those do not tell."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from npugen.gradient.blocks import Assignment, Block, How, Loop, assignments
from npugen.gradient.expressions import Expressions, Indices
from npugen.gradient.workspace import Workspace, same
from npugen.ir.arith.algebra import ZERO
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    TRUE,
    Axis,
    Call,
    Expr,
    Read,
    Turn,
    free_in,
    walk,
)

_INDENT = "    "


class WrittenFormula:
    """`outputs` have their shapes declared anyway."""

    def __init__(
        self,
        space: Workspace,
        block: Block,
        words: Mapping[str, tuple[str, ...]],
        outputs: Collection[str],
    ) -> None:
        self.space, self.outputs = space, outputs
        self.expressions = Expressions(
            space, words, (x for y in assignments(block) for x in y.exprs)
        )
        self.locals: dict[str, list[str | int]] = {}
        lines = list(self._block(block, {}, set()))
        heads = [
            f"def {name}({', '.join(parameters)}):\n{_INDENT}return {body}\n"
            for (parameters, body), name in self.expressions.definitions.items()
        ]
        self.text = "\n".join([*heads, *lines, ""])

    def size(self, size: Expr) -> str | int:
        text = (
            "..."
            if size is BATCH_SIZE
            else Expressions(self.space, self.expressions.words, ()).integer(size, {})
        )
        return int(text) if text.isdecimal() else text

    def _block(self, block: Block, indices: Indices, made: set[str]) -> Iterator[str]:
        for statement in block:
            if isinstance(statement, Loop):
                head, inside = self._head(statement.turn, indices)
                yield head
                yield from (_INDENT + x for x in self._block(statement.body, inside, set(made)))
            elif statement.tensor not in made or statement.how is How.DEFINE:
                yield self._definition(statement, indices)
                made.add(statement.tensor)
            else:
                yield from self._update(statement, self._looped(statement), indices)

    def _head(self, axis: Axis, indices: Indices) -> tuple[str, Indices]:
        span, inside = (
            self.expressions.range(axis, indices),
            self.expressions.entered(indices, [axis]),
        )
        if isinstance(axis, Turn) and axis.backwards:
            span = f"reversed({span if span.startswith('range(') else f'range({span})'})"
        return f"for {inside[axis.var]} in {span}:", inside

    def _definition(self, statement: Assignment, indices: Indices) -> str:
        name, text = statement.tensor, self.expressions
        others = [x for x in walk([statement.value]) if isinstance(x, Read) and x.tensor != name]
        is_plain = len(statement.axes) == len(statement.target.subscripts)
        is_told = is_plain and all(self._is_told(x, others) for x in statement.axes)
        if not (is_told or name in self.outputs):
            self.locals[name] = [*map(self.size, self.space.tensors[name].shape)]
        indices = text.entered(indices, statement.axes)
        return f"{text.element(statement.target, indices)} = {text.text(statement.value, indices)}"

    def _is_told(self, axis: Axis, exprs: Sequence[Expr]) -> bool:
        """Whether the formula infers the axis's range from what it addresses."""
        sizes = self.space.sizes_along(axis.var, exprs)
        is_told = axis.start is ZERO and bool(sizes) and all(same(x, axis.stop) for x in sizes)
        return is_told or axis.var is BATCH_INDEX

    def _looped(self, update: Assignment) -> list[Axis]:
        """The axes that need a `for` of their own."""
        if self.space.is_whole(update):
            return []
        uses = update.when, update.target, update.value
        named = free_in(uses if update.how is How.ADD else uses[:2])
        looped = {x.var for x in update.axes if x.var not in named or not self._is_told(x, uses)}
        for axis in reversed(update.axes):
            looped |= axis.start.free | axis.stop.free if axis.var in looped else set()
        return [x for x in update.axes if x.var in looped and x.var is not BATCH_INDEX]

    def _update(self, update: Assignment, looped: list[Axis], indices: Indices) -> Iterator[str]:
        if looped:
            head, inside = self._head(looped[0], indices)
            yield head
            yield from (_INDENT + x for x in self._update(update, looped[1:], inside))
            return
        text, value, sign = self.expressions, update.value, "+=" if update.how is How.ADD else "="
        if update.how is How.ADD and isinstance(value, Call) and value.op == "neg":
            value, sign = value.args[0], "-="
        indices = text.entered(indices, (x for x in update.axes if x.var not in indices))
        line = f"{text.element(update.target, indices)} {sign} {text.text(value, indices)}"
        if update.when is TRUE:
            yield line
        else:
            yield from (f"if {text.text(update.when, indices)}:", _INDENT + line)
