"""A call of another operator, whose stages join those of the caller."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from npugen.ir import numbers
from npugen.ir.arith.algebra import ONE, ZERO, call, cast, number, select, simplify, sub
from npugen.ir.arith.polynomial import polynomial
from npugen.ir.builder import index
from npugen.ir.expr import (
    BATCH_INDEX,
    BATCH_SIZE,
    FALSE,
    TRUE,
    Axis,
    Expr,
    Presence,
    Read,
    Var,
    integer,
    presence,
    rewriter,
    substitute,
)
from npugen.ir.extents import UNKNOWN
from npugen.ir.generators import attribute_value
from npugen.ir.interface import binding
from npugen.ir.ledger import Ledger
from npugen.ir.numbers import BOOL
from npugen.ir.printer import format_expr
from npugen.ir.program import Program, Result, Role, Stage, Tensor, map_stage
from npugen.ir.promotion import Type, includes
from npugen.ir.reader import Access, Reader
from npugen.ir.syntax import at_every_node, integer_literal
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.spec.diagnostics import SpecError
from npugen.spec.model import Attribute, AttrType, Column, Operator, Signature

Compile = Callable[[Operator, Column], Program]
_Element = Callable[[tuple[Expr, ...]], Expr]


class OperatorCall:
    """What the callee names gets `prefix` in front, and its `...` becomes the caller's own axes."""

    def __init__(self, ledger: Ledger, node: ast.Call, callee: Operator, prefix: str) -> None:
        self.ledger, self.node, self.callee, self.prefix = ledger, node, callee, prefix
        self.formula, self.scope = ledger.formula, ledger.scope
        self.reader = Reader(self.formula, self.scope)
        self.arguments = self._arguments()
        # What stands for the callee's sizes and attributes, and for the elements of its inputs.
        self.values: dict[Expr, Expr] = {}
        self.elements: dict[str, _Element] = {}
        self.batch: tuple[Axis, ...] = ()
        self.places: dict[str, int] = {}

    def spliced(self, compile: Compile) -> tuple[list[Stage], list[tuple[Tensor, list[int]]]]:
        """The stages, and each output with the order in which the caller has its axes."""
        given = {x: self._input(x) for x in self.callee.inputs if x in self.arguments}
        program = compile(self.callee, self._column({x: type for x, (type, _, _) in given.items()}))
        self._bind_attrs(program)
        self._bind_inputs(program, given)
        rewrite, scope = rewriter(self._rule), self.scope
        for requirement in program.requires:
            self._require(
                rewrite(requirement.condition), f"{self.callee.name}: {requirement.message}"
            )
        made = {x.name: x for x in program.tensors.values() if x.role in (Role.OUTPUT, Role.LOCAL)}
        for name, tensor in made.items():
            lead = tuple(axis.stop for axis in self.batch) * tensor.is_batched
            shape = (*lead, *map(rewrite, tensor.shape[tensor.is_batched :]))
            name = f"{self.prefix}{name}"
            scope.tensors[name] = Tensor(name, Role.LOCAL, tensor.dtype.wide, shape)
            self.ledger.findings.mutable.update([name] * tensor.mutable)
        outputs = [(scope.tensors[self.prefix + x], made[x]) for x in self.callee.outputs]
        orders = [(x, self._order(its, len(x.shape), inverse=True)) for x, its in outputs]
        return [self._stage(map_stage(x, rewrite)) for x in program.stages], orders

    def require_shape(self, node: ast.expr, given: Sequence[Expr], needed: Sequence[Expr]) -> None:
        texts = (f"[{', '.join(map(format_expr, shape))}]" for shape in (given, needed))
        message = "{} has the shape {}, where `{name}` has {}".format(
            self.formula.quote(node), *texts, name=self.callee.name
        )
        if [x is BATCH_SIZE for x in given] != [x is BATCH_SIZE for x in needed]:
            raise self.formula.error("rank-mismatch", message, node, "give it those axes")
        for a, b in zip(given, needed, strict=True):
            if UNKNOWN not in a.free | b.free and (gap := polynomial(a) - polynomial(b)).terms:
                if gap.is_constant:
                    raise self.formula.error("extent-conflict", message, node, "give it that shape")
                self._require(numbers.call(BOOL, "eq", a, b), message)

    def _require(self, condition: Expr, message: str) -> None:
        if UNKNOWN not in condition.free:
            self.scope.require(simplify(substitute(condition, self.scope.known_stages)), message)

    def _error(self, message: str, node: ast.expr | ast.keyword | None = None) -> SpecError:
        callee = self.callee
        listed = ", ".join([*callee.inputs, *(f"{name}=..." for name in callee.attrs)])
        return self.formula.error(
            "arguments", message, node or self.node, f"write `{callee.name}({listed})`"
        )

    def _arguments(self) -> dict[str, ast.expr]:
        callee = self.callee
        if len(self.node.args) > len(callee.inputs):
            raise self._error(f"`{callee.name}` has {len(callee.inputs)} inputs")
        given = dict(zip(callee.inputs, self.node.args, strict=False))
        for keyword in self.node.keywords:
            if keyword.arg in given or keyword.arg not in (*callee.inputs, *callee.attrs):
                raise self._error(f"`{keyword.arg}` is unknown, or given twice", keyword)
            given[keyword.arg] = keyword.value
        given = {k: x for k, x in given.items() if getattr(x, "value", x) is not None}
        for name in (*callee.inputs, *callee.attrs):
            if name not in (*given, *callee.input_defaults, *callee.attr_defaults):
                raise self._error(f"`{callee.name}` needs `{name}`")
        return given

    def _input(self, name: str) -> tuple[Type, tuple[Expr, ...], _Element]:
        node = self.arguments[name]
        if not isinstance(node, ast.Name) or node.id in (*self.scope.scalars, *self.scope.counters):
            value = self.reader.value(node)
            for access in self.reader.accesses:
                self.ledger.check_assigned(access)
            return value.type, (), lambda subscripts: value.expr
        tensor = self.reader.tensor(node)
        element = partial(Read, tensor.dtype.wide, tensor.name)
        self.reader.accesses.append(
            access := Access(element((UNKNOWN,) * len(tensor.shape)), node, (), True)
        )
        self.ledger.check_assigned(access)
        return self.scope.types[tensor.name], tensor.shape, element

    def _column(self, types: Mapping[str, Type]) -> Column:
        """The first whose dtypes hold the arguments. Its floats stay wide, as intermediates do."""
        wanted = {name: self.scope.rules.strong(type).dtype for name, type in types.items()}
        columns = (*self.callee.columns, *(x.in_float64() for x in self.callee.columns))
        for column in columns:
            dtypes = {name: t.wide if t.is_float else t for name, t in column.dtypes.items()}
            is_number = {x for x, type in types.items() if type.weak and dtypes[x].is_float}
            if all(name in is_number or includes(dtypes[name], t) for name, t in wanted.items()):
                signature = Signature(dtypes, dict.fromkeys(dtypes, Format.ND))
                return Column(column.number, signature, signature)
        listed = ", ".join(f"{name}: {dtype}" for name, dtype in wanted.items())
        message, help = (
            f"`{self.callee.name}` has no column for {listed}",
            "cast on an earlier line",
        )
        raise self.formula.error("type-mismatch", message, self.node, help)

    def _bind_attrs(self, program: Program) -> None:
        for own, attr in zip(program.attrs, self.callee.attrs.values(), strict=True):
            written = ast.parse(repr(attr.default), mode="eval").body
            node = self.arguments.get(attr.name) or at_every_node(self.node, written)
            if not isinstance(own, Var):
                self._bind_list(program.tensors[own], attr, node)
            elif attr.type is AttrType.STRING:
                self.values[own] = self._word(attr, node, program.words[attr.name])
            else:
                self.values[own] = self._known(attr, node)
            if attr.type is AttrType.AXIS:
                if (place := integer_literal(node)) is None:
                    raise self._error(f"in a formula, `{attr.name}` is a literal", node)
                self.places[attr.name] = place

    def _known(self, attr: Attribute, node: ast.expr) -> Expr:
        value = attribute_value(self.reader, attr, node).expr
        known = self.scope.for_caller(value)
        if known is None and attr.type.dtype is DType.INT64:
            message = f"`{attr.name}` may decide a shape, so the caller must be able to work it out"
            help = "use sizes, attributes and literals"
            raise self.formula.error("not-for-callers", message, node, help)
        return known or value

    def _word(self, attr: Attribute, node: ast.expr, words: Sequence[str]) -> Expr:
        word = getattr(node, "value", None)
        if not isinstance(word, str) or word not in (attr.choices or [word]):
            raise self._error(
                f"`{attr.name}` takes {' or '.join(attr.choices) or 'text'} in quotes", node
            )
        return integer(words.index(word) if word in words else -1)

    def _bind_list(self, own: Tensor, attr: Attribute, node: ast.expr) -> None:
        if isinstance(node, ast.List | ast.Tuple):
            values = [self._known(attr, x) for x in node.elts]
            shape: tuple[Expr, ...] = (integer(len(values)),)
            self.elements[own.name] = partial(_picked, values, own.dtype)
        elif isinstance(node, ast.Name) and (tensor := self.reader.tensor(node)).role is own.role:
            shape, element = tensor.shape, partial(Read, tensor.dtype, tensor.name)
            self.elements[own.name] = lambda subscripts: cast(own.dtype, element(subscripts))
        else:
            raise self._error(f"`{attr.name}` takes a list, or a list attribute", node)
        if isinstance(own.shape[0], Var):
            self.values.setdefault(own.shape[0], shape[0])
        self.require_shape(node, shape, [substitute(own.shape[0], self.values)])

    def _order(self, tensor: Tensor, rank: int, inverse: bool = False) -> list[int]:
        """Which of the caller's axes each of the callee's is, or with `inverse` the reverse."""
        order, place = list(range(rank)), self.places.get(tensor.axis or "", -1)
        if tensor.axis and rank:
            if not -rank <= place < rank:
                raise self._error(f"`{tensor.axis}` is {place}, for a tensor of {rank} axes")
            order.append(order.pop(place))
        return [order.index(k) for k in range(rank)] if inverse else order

    def _bind_inputs(
        self, program: Program, given: Mapping[str, tuple[Type, tuple[Expr, ...], _Element]]
    ) -> None:
        shapes, leads = {}, [list[Expr]()]
        for name, (_, shape, _) in given.items():
            own = program.tensors[name]
            if own.axis and BATCH_SIZE in shape and self.places[own.axis] >= 0:
                raise self._error(f"beside `...`, count `{own.axis}` from the end")
            shapes[name] = [shape[k] for k in self._order(own, len(shape))]
            listed = own.shape[own.is_batched :]
            leads += [shapes[name][: max(len(shape) - len(listed), 0)]] * own.is_batched
            for size, actual in zip(listed[::-1], shapes[name][::-1], strict=False):
                if (found := binding(size)) and self.values.get(found[0], ONE) is ONE:
                    self.values[found[0]] = call("floordiv", sub(actual, found[2]), found[1])
        columns = zip_longest(*(lead[::-1] for lead in leads), fillvalue=ONE)
        sizes = [next((x for x in column if x is not ONE), ONE) for column in columns][::-1]
        self.batch = tuple(
            Axis(BATCH_INDEX, ZERO, x) if x is BATCH_SIZE else index(f"{self.prefix}batch{k}", x)
            for k, x in enumerate(sizes)
        )
        self.values |= {x: ONE for x in program.symbols if x not in self.values}
        for own in program.with_role(Role.INPUT):
            self.values[presence(own.name)] = TRUE if own.name in given else FALSE
            if own.name in given:
                self._bind_element(own, shapes[own.name], given[own.name][2])
            else:
                default = numbers.constant(self.callee.inputs[own.name].default, own.dtype)
                self.elements[own.name] = partial(_picked, [default], default.dtype)

    def _bind_element(self, own: Tensor, shape: list[Expr], element: _Element) -> None:
        listed = [substitute(size, self.values) for size in own.shape[own.is_batched :]]
        needed = [axis.stop for axis in self.batch] * own.is_batched + listed
        # Counted from the end, the axes that must be there in full.
        firm = 0 if own.broadcast else len(listed)
        kept = needed[max(len(needed) - max(len(shape), firm), 0) :]
        is_spread = [x is ONE and at < len(shape) - firm for at, x in enumerate(shape)]
        if len(kept) == len(shape):
            kept = [ONE if spread else x for x, spread in zip(kept, is_spread, strict=True)]
        self.require_shape(self.arguments[own.name], shape, kept)
        order = self._order(own, len(shape), inverse=True)

        def read(subscripts: tuple[Expr, ...]) -> Expr:
            pairs = zip(subscripts[len(subscripts) - len(shape) :], is_spread, strict=True)
            places = [ZERO if spread else at for at, spread in pairs]
            return cast(own.dtype.wide, element(tuple(places[k] for k in order)))

        self.elements[own.name] = read

    def _expanded(self, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
        is_batched = subscripts[:1] == (BATCH_INDEX,)
        return (*(x.var for x in self.batch), *subscripts[1:]) if is_batched else subscripts

    def _rule(self, node: Expr) -> Expr:
        match node:
            case Read(tensor=name, subscripts=subscripts) if name in self.elements:
                return self.elements[name](self._expanded(subscripts))
            case Read(tensor=name, subscripts=subscripts):
                return Read(node.dtype, self.prefix + name, self._expanded(subscripts))
            case Presence(in_place=True):
                return FALSE
            case Var() if node.serial:
                return replace(node, name=self.prefix + node.name)
        return self.values.get(node, node)

    def _stage(self, stage: Stage) -> Stage:
        axes = (x for own in stage.axes for x in (self.batch if own.var is BATCH_INDEX else [own]))
        turns = (replace(x, var=replace(x.var, name=self.prefix + x.var.name)) for x in stage.turns)
        results = (
            Result(self.prefix + x.tensor, self._expanded(x.subscripts), x.value)
            for x in stage.results
        )
        return replace(stage, axes=(*axes,), results=(*results,), turns=(*self.scope.turns, *turns))


def _picked(values: list[Expr], dtype: DType, subscripts: tuple[Expr, ...]) -> Expr:
    """The item of a list that is written out."""
    found: Expr = values[-1] if values else number(dtype, 0)
    for position, value in enumerate(values[:-1]):
        found = select(call("eq", subscripts[0], position), value, found)
    return found
