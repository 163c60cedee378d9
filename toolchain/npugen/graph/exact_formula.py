"""What an operator's formula computes, in float64, with its branches open to steering."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from npugen.graph.exact import Disturb, is_exact_cast
from npugen.graph.nodes.pointwise import LARGEST
from npugen.graph.passes import Pass
from npugen.graph.steering import BRANCHING, Branch, Steering
from npugen.ir import compile_program
from npugen.ir.expr import Call, Cast, Component, Const, Expr, Read, Var, rewriter, walk
from npugen.ir.grid import Precision
from npugen.ir.numerics import Array
from npugen.ir.program import Program
from npugen.ir.reference import Evaluation
from npugen.ir.syntax import Formula
from npugen.spec import Column
from npugen.spec.source import Text


class ExactFormula:
    """`given` names the inputs that the graph feeds. The others take their defaults."""

    def __init__(
        self, fusing: Pass, column: Column, given: Collection[str], attrs: Mapping[str, Any]
    ) -> None:
        self._operator, self._attrs = fusing.operator, attrs
        self._program = _rewritten(_exact_program(fusing, column), rewriter(_without_wrap_test))
        self._size_branches: list[Call] = []
        self.branches = list(self._find_branches(set(given)))
        self.constants = {node.value for node in self._nodes() if isinstance(node, Const)}

    def run(
        self,
        inputs: Mapping[str, Array],
        steering: Steering | None = None,
        disturb: Disturb | None = None,
    ) -> list[Array]:
        program = _rewritten(self._program, _steerer(steering)) if steering else self._program
        call = Evaluation(program, Precision(disturb=disturb))
        with np.errstate(all="ignore"):
            outputs = call.outputs({**self._operator.input_defaults, **inputs}, self._attrs)
        return list(outputs.values())

    def size_bounds(self, symbols: Collection[object] | None = None) -> Iterator[float]:
        """The numbers that sizes and indices are compared with: any, or these `symbols` alone."""
        axes = [axis for stage in self._program.stages for axis in stage.axes]
        axes += [a for n in self._nodes() if isinstance(n, Component) for a in n.reduction.axes]
        moving = set(symbols or ())
        moving |= {axis.var for axis in axes if not moving.isdisjoint(axis.stop.free)}
        for branch in self._size_branches:
            if symbols is None or not moving.isdisjoint(branch.free):
                for node in walk([branch]):
                    if isinstance(node, Const):
                        yield node.value
                    elif isinstance(node, Var) and node.name in self._attrs:
                        yield self._attrs[node.name]

    def _nodes(self) -> Iterator[Expr]:
        return walk(result.value for stage in self._program.stages for result in stage.results)

    def _find_branches(self, tensors: set[str]) -> Iterator[Branch]:
        """Those that the inputs' values decide. `tensors` grows to all that depend on them."""
        data: set[Expr] = set()
        for result in (result for stage in self._program.stages for result in stage.results):
            for node in walk([result.value]):
                if node in data:
                    continue
                is_read = isinstance(node, Read) and node.tensor in tensors
                if is_read or not data.isdisjoint(node.operands):
                    data.add(node)
                if not isinstance(node, Call) or node.op not in (*BRANCHING, "isnan"):
                    continue
                if node not in data:
                    self._size_branches.append(node)
                    continue
                bound = next((x.value for x in node.args if isinstance(x, Const)), None)
                if node.op == "isnan" or (node.op == "ne" and node.args[0] is node.args[1]):
                    bound = math.nan
                yield Branch(node, node.op, bound, f"the formula of `{result.tensor}`")
            if result.value in data:
                tensors.add(result.tensor)


def _exact_program(fusing: Pass, column: Column) -> Program:
    """The program in which a cast to a float rounds only where the nodes' does, and then widens."""
    floats = {dtype.value: dtype for dtype in LARGEST}
    tree = ast.Module(Formula(fusing.operator.compute).statements, [])
    casts = [
        (node, floats[node.func.id])
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in floats
        if not isinstance(node.args[0], ast.GeneratorExp)
    ]
    if not casts:
        return fusing.reference(column)
    for call, to in casts:
        if not is_exact_cast(to, column.dtypes.values()):
            call.args = [ast.Call(call.func, call.args, [])]
        call.func = ast.Name("float64")
    operator = replace(fusing.operator, compute=Text(ast.unparse(tree)))
    return compile_program(operator, column.in_float64(), fusing.reducers)


def _without_wrap_test(node: Expr) -> Expr:
    """`x[k + N if k < 0 else k]` is how a formula gathers, and no branch of the graph's."""
    if not isinstance(node, Read):
        return node
    return node.with_operands(tuple(map(_wrapped_by_sign, node.subscripts)))


def _wrapped_by_sign(subscript: Expr) -> Expr:
    match subscript:
        case Cast(dtype, to, value):
            return Cast(dtype, to, _wrapped_by_sign(value))
        case Call(dtype, "select", (Call(_, "lt", (k, Const(_, 0))), wrapped, plain)):
            if plain is k or (isinstance(plain, Cast) and plain.value is k):
                is_negative = Call(dtype, "shr", (plain, Const(dtype, 63)))
                size = Call(dtype, "sub", (wrapped, plain))
                return Call(dtype, "add", (plain, Call(dtype, "bitand", (size, is_negative))))
    return subscript


def _steerer(steering: Steering) -> Callable[[Expr], Expr]:
    rules = {branch.place: rule for branch, rule in steering.items()}
    done: dict[Expr, Expr] = {}

    def steer(root: Expr) -> Expr:
        for node in walk([root]):
            if node not in done:
                new = node.with_operands(tuple(done[operand] for operand in node.operands))
                done[node] = rules[node](new) if node in rules and isinstance(new, Call) else new
        return done[root]

    return steer


def _rewritten(program: Program, rewrite: Callable[[Expr], Expr]) -> Program:
    stages = (
        replace(stage, results=tuple(replace(r, value=rewrite(r.value)) for r in stage.results))
        for stage in program.stages
    )
    return replace(program, stages=tuple(stages))
