"""What names, subscripts and calls mean inside an operator."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import count

from npugen.ir import generators, numbers
from npugen.ir.expr import BATCH_INDEX, BATCH_SIZE, Axis, Expr, Kind, Read, Var, integer, presence
from npugen.ir.functions import FUNCTIONS
from npugen.ir.numbers import BOOL, INT64, Value
from npugen.ir.program import Role, Tensor, own_name
from npugen.ir.reducers import BUILT_IN, DERIVED
from npugen.ir.scope import FollowOn, Scope
from npugen.ir.syntax import Formula, is_docstring, is_ellipsis, items
from npugen.ir.translate import Translator, check_size
from npugen.runtime.dtypes import DType
from npugen.spec import limits
from npugen.spec.callees import find_callee
from npugen.spec.diagnostics import shown, suggest


@dataclass(frozen=True)
class Access:
    """A read, with the reduction axes that enclose it."""

    read: Read
    node: ast.expr
    axes: tuple[Axis, ...]
    guarded: bool


class Reader(Translator):
    """Translates expressions in a scope, and notes what they read.

    `names` has the values of indices and of a `def`'s names, and `indices` all those in scope, even
    if hidden. `ranks` has each rank that is read, with the count of its sort.
    """

    def __init__(self, formula: Formula, scope: Scope) -> None:
        rules = replace(scope.rules, is_attribute=scope.is_attribute, must_fit=self._require_fit)
        super().__init__(formula, rules)
        self.scope = scope
        self.names = dict(scope.counters)
        self.indices: tuple[Var, ...] = ()
        self.axes: tuple[Axis, ...] = ()
        self.accesses: list[Access] = []
        self.ranks: list[tuple[Expr, Expr]] = []
        self._depth = self._calls = 0

    def integer(self, node: ast.expr, what: str) -> Expr:
        value = self.value(node)
        if value.dtype.is_float:
            message = f"{what} must be an integer, but {self.formula.quote(node)} is a float"
            help = "divide with `//`, or cast with `int64(...)`"
            raise self.formula.error("type-mismatch", message, node, help)
        with self.formula.pointing_at(node):
            return numbers.convert(value, INT64)

    def new_index(self, node: ast.Name) -> Var:
        """Bring an index into scope. One that shadows another name gets a name of its own."""
        taken = {x.name for x in (*self.indices, *(turn.var for turn in self.scope.turns))}
        if len(taken) >= limits.INDICES:
            message = f"more than {limits.INDICES} indices are in scope"
            raise self.formula.error("limit", message, node, "split the stage")
        name = node.id
        if name in taken or self.scope.is_number(name):
            taken |= self.formula.names | self.scope.scalars.keys()
            name = next(f"{name}_{k}" for k in count(2) if f"{name}_{k}" not in taken)
        return self._entered(node.id, Var(INT64, name, Kind.INDEX))

    def batch_index(self) -> Var:
        return BATCH_INDEX if "..." in self.names else self._entered("...", BATCH_INDEX)

    def _entered(self, name: str, index: Var) -> Var:
        self.names, self.indices = {**self.names, name: numbers.weak(index)}, (*self.indices, index)
        return index

    def name(self, node: ast.Name) -> Value:
        scope = self.scope
        if node.id in self.names:
            return self.names[node.id]
        if node.id in scope.words:
            message, help = f"`{node.id}` is a string", f'compare it, as in `{node.id} == "sum"`'
            raise self.formula.error("type-mismatch", message, node, help)
        if node.id in scope.scalars:
            return numbers.weak(scope.scalars[node.id])
        if node.id in scope.tensors or node.id in scope.targets:
            return self._read(node, self.tensor(node), [])
        help = "an index must stand on the left or after `for`, and a size in an input's shape"
        return self.constant(node, [*self.names, *scope.scalars, *scope.tensors], help)

    def tensor(self, node: ast.Name) -> Tensor:
        name, scope = node.id, self.scope
        if name in scope.failed:
            raise FollowOn
        if scope.resolved(name) in scope.types:
            return scope.tensors[scope.resolved(name)]
        if name in scope.aliases and name not in scope.operator.outputs:
            message = f"`{name}` was assigned inside a loop or an `if`, and ended with that block"
            help = "assign it before the block too"
            raise self.formula.error("unassigned", message, node, help)
        if name in scope.targets or name in scope.tensors:
            message = f"`{name}` is read before it is assigned"
            raise self.formula.error("unassigned", message, node, "assign it on an earlier line")
        if name in scope.scalars or name in self.names:
            message = f"`{name}` is a number, not a tensor"
            raise self.formula.error("rank-mismatch", message, node, "drop the subscript")
        help = suggest(name, scope.types, "declare it as an input, or assign it above")
        raise self.formula.error("unknown-name", f"unknown tensor `{name}`", node, help)

    def element(self, node: ast.Subscript | ast.Attribute) -> Value:
        match node:
            case ast.Subscript(ast.Name() as name, subscripts):
                return self._read(node, self.tensor(name), items(subscripts))
            case ast.Subscript(ast.Attribute(_, "shape")):
                message = "a size has a name, and is not looked up by position"
                help = "write `for k in N`; an attribute of type `axis` says where `N` lies"
                raise self.formula.error("unsupported-syntax", message, node, help)
            case ast.Subscript(ast.Subscript()):
                help = "put all the subscripts in one pair of brackets, as in `x[i, j]`"
                raise self.formula.error("unsupported-syntax", "chained subscripts", node, help)
        raise self.unsupported(node)

    def check_rank(self, node: ast.expr, tensor: Tensor, subscripts: list[ast.expr]) -> None:
        written = [is_ellipsis(subscript) for subscript in subscripts]
        needed = [size is BATCH_SIZE for size in tensor.shape]
        if written != needed:
            letters, name = iter("ijklmnpqrstuvwab"), own_name(tensor.name)
            indices = ", ".join("..." if batch else next(letters) for batch in needed)
            example = f"{name}[{indices}]" if indices else name
            rank = f"`...` and {len(needed) - 1} more" if tensor.is_batched else len(needed)
            message = f"{self.formula.quote(node)} does not match the axes of `{name}`"
            help = f"it has {rank}, so write it as in `{example}`"
            raise self.formula.error("rank-mismatch", message, node, help)

    def _read(self, node: ast.expr, tensor: Tensor, subscripts: list[ast.expr]) -> Value:
        self.check_rank(node, tensor, subscripts)
        if tensor.is_batched and "..." not in self.names:
            message = "`...` is read here, but does not stand on the left"
            help = (
                "start the result's subscripts with `...` too, sum it with `+=`, or name the axes"
            )
            raise self.formula.error("rank-mismatch", message, node, help)
        at = (BATCH_INDEX if is_ellipsis(s) else self.integer(s, "a subscript") for s in subscripts)
        read = Read(tensor.dtype.wide, tensor.name, tuple(at))
        self.accesses.append(Access(read, node, self.axes, bool(self.guards)))
        return Value(read, self.scope.types[tensor.name])

    def function(self, node: ast.Call, name: str, own: Collection[str] = ()) -> tuple[Value, ...]:
        scope = self.scope
        if name in scope.definitions:
            return self._inlined(node, scope.definitions[name])
        if name in scope.failed and name not in FUNCTIONS:
            raise FollowOn
        if name == "len":
            return (self._length(node),)
        if name not in FUNCTIONS and name in (*BUILT_IN, *DERIVED, *scope.reducers):
            listed = len(node.args) == 1 and isinstance(node.args[0], ast.ListComp)
            help = f"write `{name}(x[k] for k in N)`" + ", without square brackets" * listed
            raise self.formula.error("arguments", f"`{name}` takes one generator", node, help)
        if name not in FUNCTIONS and find_callee(scope.operator, name):
            message = f"`{name}` is an operator, and takes whole tensors"
            help = f"call it on a line of its own, with bare names: `h = {name}(x)`"
            raise self.formula.error("arguments", message, node, help)
        return super().function(node, name, scope.definitions)

    def _inlined(self, node: ast.Call, definition: ast.FunctionDef) -> tuple[Value, ...]:
        parameters = [parameter.arg for parameter in definition.args.args]
        if node.keywords or len(node.args) != len(parameters):
            message = f"`{definition.name}` takes ({', '.join(parameters)}), by position"
            raise self.formula.error("arguments", message, node, "pass just those")
        self._calls += 1
        if self._depth >= limits.CALL_DEPTH or self._calls > limits.CALLS:
            message = "there are too many calls, or they nest too deep"
            raise self.formula.error("limit", message, node, "give parts of it stages of their own")
        arguments = dict(zip(parameters, map(self.value, node.args), strict=True))
        *lines, last = (x for x in definition.body if not is_docstring(x))
        assert isinstance(last, ast.Return) and last.value
        outer, batch = self.names, {k: v for k, v in self.names.items() if k == "..."}
        self.names, self._depth = self.scope.counters | batch | arguments, self._depth + 1
        for line in lines:
            self.assign_names(line, self.names, "a")
            check_size((value.expr for value in self.names.values()), self.formula.span(line))
        values = self.values(last.value)
        self.names, self._depth = outer, self._depth - 1
        return values

    def _length(self, node: ast.Call) -> Value:
        match node:
            case ast.Call(_, [ast.Name(name)], []):
                tensor = self.scope.tensors.get(self.scope.resolved(name))
                if tensor and tensor.shape and not tensor.is_batched:
                    return numbers.weak(tensor.shape[0])
        message = "`len` takes a list attribute, or a tensor whose first axis is listed"
        raise self.formula.error("arguments", message, node, "use the size's symbol instead")

    def comparison(self, node: ast.Compare) -> Value:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                holds, is_negated = self._is_given(left), isinstance(op, ast.Is)
            case ast.Compare(ast.Name(name), [op], [other]) | ast.Compare(
                other, [ast.Eq() | ast.NotEq() as op], [ast.Name(name)]
            ) if name in self.scope.words and name not in self.names:
                holds = self._is_among(name, op, other)
                is_negated = isinstance(op, ast.NotEq | ast.NotIn)
            case _:
                return super().comparison(node)
        return numbers.logical("not", holds) if is_negated else holds

    def _is_given(self, node: ast.expr) -> Value:
        spec = self.scope.operator.inputs.get(getattr(node, "id", ""))
        if not (spec and spec.optional):
            message = f"{self.formula.quote(node)} is not an optional input, so it is never None"
            raise self.formula.error("type-mismatch", message, node, "mark it `optional: true`")
        return numbers.weak(presence(spec.name))

    def _is_among(self, name: str, op: ast.cmpop, node: ast.expr) -> Value:
        is_listed = isinstance(op, ast.In | ast.NotIn) and isinstance(node, ast.Tuple | ast.List)
        choices, holds = self.scope.operator.attrs[name].choices, numbers.literal(False)
        for each in getattr(node, "elts", ()) if is_listed else [node]:
            word = getattr(each, "value", None)
            if not isinstance(word, str) or not (is_listed or isinstance(op, ast.Eq | ast.NotEq)):
                message = f"the string `{name}` can only be compared with text in quotes"
                help = f'write `{name} == "a"`, or `{name} in ("a", "b")`'
                raise self.formula.error("type-mismatch", message, each, help)
            if choices and word not in choices:
                message = f"`{name}` is never {shown(word)}"
                raise self.formula.error("bad-value", message, each, suggest(word, choices))
            words = self.scope.words[name] = tuple(dict.fromkeys((*self.scope.words[name], word)))
            same = numbers.call(BOOL, "eq", self.scope.scalars[name], integer(words.index(word)))
            holds = numbers.logical("or", holds, numbers.weak(same))
        return holds

    def reduction(self, node: ast.Call, name: str, over: ast.GeneratorExp) -> tuple[Value, ...]:
        return generators.reduction(self, node, name, over)

    def member(self, node: ast.Subscript) -> tuple[Value, ...]:
        match node.value:
            case ast.Call(ast.Name("sorted" | "argsort" as name), [ast.GeneratorExp() as over]):
                if name not in self.scope.reducers:
                    return generators.ranked(self, node.value, name, over, node.slice)
        return super().member(node)

    def _require_fit(self, expr: Expr, dtype: DType) -> None:
        self.scope.require_fit(self.guards, expr, dtype)


class SizeReader(Reader):
    """For shapes and requirements, which the caller evaluates before any kernel runs."""

    def tensor(self, node: ast.Name) -> Tensor:
        tensor = self.scope.tensors.get(node.id)
        if tensor and not self.scope.caller_reads(node.id):
            message = f"the values of `{node.id}` are not known before the kernel runs"
            is_input = tensor.role is Role.INPUT
            help = "mark it `value_depend: true`" if is_input else "use sizes and attributes"
            raise self.formula.error("not-value-depend", message, node, help)
        return super().tensor(node)
