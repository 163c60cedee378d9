"""Runs a scalar loop nest in Python, so that a schedule can be tested with no C compiler.

It takes the liberties that a nest's marks allow: independent iterations and tasks run in a random
order. Memory is a table of the elements that exist, so any other access raises `InvalidNest`.
"""

from __future__ import annotations

import itertools
import math
import operator
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from npugen.ir.expr import BATCH_SIZE, OUTER_SIZE, Call, Cast, Const, Expr, Presence, Var
from npugen.ir.numerics import Array, cast, cast_wide, stable_order
from npugen.ir.operations import OPERATIONS
from npugen.ir.program import Role, Tensor
from npugen.ir.reference import Evaluation
from npugen.loops.arguments import STORE_IS_NEW, AttrValue, Constancy, Derived, Extent
from npugen.loops.layout import BatchOffset, Stretch, Stride
from npugen.loops.nest import (
    Abandon,
    Allocate,
    Assign,
    Block,
    Buffer,
    Check,
    Do,
    Fold,
    If,
    Let,
    Load,
    Loop,
    Multiply,
    Order,
    Parallel,
    Prefetch,
    Sort,
    Statement,
    Store,
    Transfer,
)
from npugen.loops.verifier import InvalidNest
from npugen.runtime.dtypes import DType

# What memory holds before it is written. It spoils any result that it gets into.
_POISON = 101
# Most of the work is on offsets, and NumPy's scalars do that far sooner than its functions.
_ON_SCALARS: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "widest": np.int64,
}


class Abandoned(Exception):
    """The nest leaves the call to the variant that folds in order."""


class Interpreter:
    """One call, whose arguments `call` has bound. They lie dense in memory, in their formats."""

    def __init__(self, call: Evaluation, seed: int = 0) -> None:
        self.call, self.random = call, random.Random(seed)
        self.variables: dict[Var, Any] = {}
        self.memory: dict[str | Buffer, dict[int, Any]] = {}
        self.stored: dict[str, tuple[int, ...]] = {}
        self.offsets: dict[str, Array] = {}
        for tensor in call.program.tensors.values():
            if tensor.role is not Role.LOCAL:
                self._lay_out(tensor)

    def holds(self, condition: Expr) -> bool:
        with np.errstate(all="ignore"):
            return bool(self._value(condition, {}))

    def run(self, block: Block) -> dict[str, Array]:
        """The outputs of a nest that has been laid out. Raises `IndexError` as a kernel does."""
        with np.errstate(all="ignore"):
            self._block(block)
        for tensor in self.call.program.with_role(Role.OUTPUT):
            offsets, memory = self.offsets[tensor.name], self.memory[tensor.name]
            values = np.array([memory[at] for at in offsets.flat], tensor.dtype.wide.numpy)
            self.call.tensors[tensor.name] = cast(values, tensor.dtype).reshape(offsets.shape)
        return {x.name: self.call.result(x) for x in self.call.program.with_role(Role.OUTPUT)}

    def _lay_out(self, tensor: Tensor) -> None:
        shape = self.call.shape(tensor)
        places, stored = np.indices(shape, sparse=True), []
        offsets = np.zeros(shape, np.int64)
        for axis in tensor.stored_axes:
            size, at = shape[axis.axis], places[axis.axis]
            if axis.part == "outer":
                size, at = -(-size // axis.block), at // axis.block
            elif axis.part == "inner":
                size, at = axis.block, at % axis.block
            stored.append(size)
            offsets = offsets * size + at
        wide = tensor.dtype.wide.numpy
        memory = dict.fromkeys(range(math.prod(stored)), _poison(tensor.dtype))
        if tensor.role is not Role.OUTPUT:
            memory |= zip(
                offsets.flat, self.call.tensors[tensor.name].astype(wide).flat, strict=True
            )
        self.memory[tensor.name], self.stored[tensor.name] = memory, tuple(stored)
        self.offsets[tensor.name] = offsets

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        known: dict[Expr, Any] = {}

        def value(expr: Expr) -> Any:
            return self._value(expr, known)

        match statement:
            case Loop(var=var):
                steps = list(range(value(statement.start), value(statement.stop), statement.step))
                if statement.order is Order.FREE:
                    self.random.shuffle(steps)
                for step in steps:
                    self.variables[var] = np.int64(step)
                    if self.holds(statement.when):
                        self._block(statement.body)
            case Store(buffer=buffer, subscripts=(offset,)):
                self._store(buffer, value(offset), value(statement.value))
            case Let(var=var):
                self.variables[var] = value(statement.value)
            case Assign(vars=targets, values=values):
                if value(statement.when):
                    self.variables.update(list(zip(targets, map(value, values), strict=True)))
            case Fold(monoids=monoids, states=states):
                for monoid, state in zip(monoids, states, strict=True):
                    self.variables.update(zip(state, map(value, monoid.identity), strict=True))
                self._block(statement.body)
            case If(condition=condition):
                self._block(statement.body if value(condition) else ())
            case Check(condition=condition):
                if not value(condition):
                    raise (Abandoned if isinstance(statement, Abandon) else IndexError)()
            case Allocate(buffer=buffer, shape=shape):
                count = math.prod(max(value(size), 0) for size in shape)
                self.memory[buffer] = dict.fromkeys(range(count), _poison(buffer.dtype))
            case Transfer(tile=tile, buffer=buffer):
                for at in range(value(statement.count)):
                    ends = [
                        (buffer, value(statement.offset) + at * value(statement.step)),
                        (tile, at),
                    ]
                    source, target = ends[::-1] if statement.outward else ends
                    self._store(*target, self._load(*source))
            case Sort(order=order, values=values):
                found = np.array([self._load(values, at) for at in range(value(statement.count))])
                places = stable_order(found, reverse=statement.reverse)
                self._store(order, low := value(statement.low), np.int64(0))
                for rank in range(low, value(statement.high)):
                    self._store(order, rank, places[rank])
            case Multiply():
                self._multiply(statement)
            case Parallel():
                self._tasks(statement)
            case Prefetch() | Do():
                pass
            case _:
                raise InvalidNest(f"{type(statement).__name__} is no part of a scalar nest")

    def _multiply(self, product: Multiply) -> None:
        counts = [self._value(count, {}) for count in product.counts]
        tables = [
            [self._load(table, at) for at in range(counts[number // 2])]
            for number, table in enumerate(product.tables)
        ]
        rows, columns, depth = (list(zip(*tables[at : at + 2], strict=True)) for at in (0, 2, 4))
        for (a, c), (b, across) in itertools.product(rows, columns):
            terms = (self._load(product.a, a + p) * self._load(product.b, b + q) for p, q in depth)
            self._store(product.c, c + across, sum(terms, product.c.dtype.numpy.type(0)))

    def _tasks(self, parallel: Parallel) -> None:
        shares = []
        for extent, grain in zip(parallel.extents, parallel.grains, strict=True):
            stop, length = self._value(extent, {}), grain * self.random.randint(1, 3)
            shares.append([(at, min(at + length, stop)) for at in range(0, stop, length)])
        boxes = list(itertools.product(*shares))
        for box in self.random.sample(boxes, len(boxes)):
            for begin, end, limits in zip(parallel.begins, parallel.ends, box, strict=True):
                self.variables[begin], self.variables[end] = map(np.int64, limits)
            self._block(parallel.body)

    def _cells(self, buffer: Buffer, offset: int) -> dict[int, Any]:
        cells = self.memory[buffer if buffer.role is Role.LOCAL else buffer.name]
        if offset not in cells:
            raise InvalidNest(f"`{buffer.name}` has {len(cells)} elements, and none at {offset}")
        return cells

    def _load(self, buffer: Buffer, offset: int) -> Any:
        return self._cells(buffer, offset)[offset]

    def _store(self, buffer: Buffer, offset: int, value: Any) -> None:
        if buffer.dtype is not buffer.dtype.wide:
            value = cast_wide(np.asarray(value), buffer.dtype)[()]
        self._cells(buffer, offset)[offset] = value

    def _value(self, node: Expr, known: dict[Expr, Any]) -> Any:
        if node not in known:
            known[node] = self._computed(node, known)
        return known[node]

    def _computed(self, node: Expr, known: dict[Expr, Any]) -> Any:
        match node:
            case Call():
                operands = [self._value(arg, known) for arg in node.args]
                if node.dtype is DType.INT64 and node.op in _ON_SCALARS:
                    return _ON_SCALARS[node.op](*operands)
                return np.asarray(OPERATIONS[node.op].reference(*map(np.asarray, operands)))[()]
            case Var():
                if node not in self.variables:
                    self.variables[node] = node.dtype.numpy.type(self._argument(node))
                return self.variables[node]
            case Const(dtype=dtype, value=number):
                return dtype.numpy.type(number)
            case Load(buffer=buffer, subscripts=(offset,)):
                if not self._value(node.when, known):
                    return node.dtype.numpy.type(0)
                return self._load(buffer, self._value(offset, known))
            case Cast(to=to, value=operand):
                return cast_wide(np.asarray(self._value(operand, known)), to)[()]
            case BatchOffset():
                return np.int64(0)
        raise InvalidNest(f"{type(node).__name__} is no part of a nest that has been laid out")

    def _argument(self, var: Var) -> Any:
        """All the batch axes are one here, which is the last of them."""
        match var:
            case Stretch():
                return 1
            case _ if isinstance(var, Constancy) or var is STORE_IS_NEW:
                return True
            case Presence():
                return self.call.variables[var]
            case Stride(tensor=name, axis=axis):
                return math.prod(self.stored[name][len(self.stored[name]) + axis + 1 :])
            case Extent(tensor=name, axis=axis):
                return self.stored[name][axis]
            case Derived(value=size):
                return self._value(size, {})
            case AttrValue(attr=name, position=position) if name in self.call.tensors:
                return self.call.tensors[name][position]
        if var is OUTER_SIZE:
            return 1
        given: Mapping[str, Array] = {x.name: v for x, v in self.call.variables.items()}
        if var.name not in given and var is not BATCH_SIZE:
            raise InvalidNest(f"`{var.name}` has no value yet")
        return given[var.name]


def _poison(dtype: DType) -> Any:
    return dtype.wide.numpy.type(math.nan if dtype.is_float else _POISON)
