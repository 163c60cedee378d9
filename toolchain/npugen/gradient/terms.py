"""The chain rule within one assignment: what each of its reads gets of the result's gradient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile

from npugen.gradient.derivatives import DERIVATIVES, derivative
from npugen.gradient.hoisting import Hoister
from npugen.gradient.workspace import no_gradient
from npugen.ir.arith.algebra import add, all_of, any_of, call, conjuncts, select, sub
from npugen.ir.builder import count_of
from npugen.ir.expr import (
    Axis,
    Call,
    Cast,
    Component,
    Const,
    Expr,
    Ranked,
    Read,
    Reduction,
    integer,
    substitute,
)
from npugen.ir.places import Place
from npugen.passes.substitution import Instantiation
from npugen.runtime.dtypes import DType

REAL = DType.FLOAT64
NOTHING = Const(REAL, 0.0)

# The loops and conditions around a value, from the outside in.
Steps = tuple[Axis | Expr, ...]
_Guards = tuple[Expr, ...]


@dataclass(frozen=True)
class Term:
    """Wherever `steps` lead, the gradient of `read` grows by `value`."""

    read: Read
    steps: Steps
    value: Expr


def real(op: str, *args: Expr) -> Expr:
    return Call(REAL, op, tuple(x if x.dtype is REAL else Cast(REAL, REAL, x) for x in args))


def plus(a: Expr, b: Expr) -> Expr:
    return b if a is NOTHING else a if b is NOTHING else real("add", a, b)


def smooth_operands(node: Expr) -> Sequence[Expr]:
    """Those through which a gradient passes."""
    match node:
        case Call(op="select", args=(_, *found)):
            pass
        case Call(op=op, args=args):
            found = list(args[: len(DERIVATIVES.get(op, args))])
        case Cast(value=value):
            found = [value]
        case Component(reduction=over, position=at) | Ranked(order=Component(_, over, at)):
            found = [over.values[at]]
        case _:
            found = []
    return [x for x in found if x.dtype.is_float] if node.dtype.is_float else []


def smooth_reads(value: Expr) -> set[str]:
    found = {value: None}
    for node in (pending := [value]):
        pending += (x for x in smooth_operands(node) if x not in found)
        found |= dict.fromkeys(smooth_operands(node))
    return {x.tensor for x in found if isinstance(x, Read) and x.dtype.is_float}


class ChainRule:
    """For the reads of `active` tensors. `stored` has elements that hold the values of nodes."""

    def __init__(
        self, hoister: Hoister, active: Collection[str], stored: Mapping[Expr, Expr]
    ) -> None:
        self.hoister, self.active, self.stored = hoister, active, stored
        self._is_active: dict[Expr, bool] = {}

    def terms(self, value: Expr, gradient: Expr, steps: Steps) -> Iterator[Term]:
        shares: dict[Expr, dict[_Guards, Expr]] = defaultdict(dict, {value: {(): gradient}})
        found: list[Term] = []
        for node in reversed(self._in_order(value, {})):
            if not shares[node]:
                continue
            guards, whole = _merged(shares[node])
            if isinstance(node, Read):
                found.append(Term(node, steps + guards, whole))
            elif isinstance(node, Component | Ranked):
                found += reversed([*self._of_fold(node, whole, steps + guards)])
            for operand, conditions, share in self._shares(node, whole):
                key = tuple(dict.fromkeys((*guards, *conditions)))
                shares[operand][key] = plus(shares[operand].get(key, NOTHING), share)
        return reversed(found)

    def is_active(self, node: Expr) -> bool:
        if node not in self._is_active:
            is_read = isinstance(node, Read) and node.tensor in self.active
            self._is_active[node] = is_read or any(map(self.is_active, smooth_operands(node)))
        return self._is_active[node]

    def _in_order(self, node: Expr, found: dict[Expr, None]) -> dict[Expr, None]:
        """The active nodes outside reductions, operands first."""
        if node not in found and self.is_active(node):
            for operand in smooth_operands(node) if isinstance(node, Call | Cast) else ():
                self._in_order(operand, found)
            found[node] = None
        return found

    def _shares(self, node: Expr, gradient: Expr) -> Iterator[tuple[Expr, _Guards, Expr]]:
        match node:
            case Cast(value=value):
                yield value, (), gradient
            case Call(op="select", args=(condition, a, b)):
                yield a, (*conjuncts(condition),), gradient
                yield b, (call("not", condition),), gradient
            case Call(op=op) if op not in DERIVATIVES:
                raise no_gradient(f"`{op}` has no gradient", self.hoister.span, "approximate it")
            case Call(op=op, args=args):
                for at, operand in enumerate(args[: len(DERIVATIVES[op])]):
                    if not self.is_active(operand):
                        continue
                    match derivative(node, at, self.stored.get(node, node), gradient):
                        case Call(op="select", args=(condition, share, Const(value=0))):
                            yield operand, (*conjuncts(condition),), share
                        case share if not isinstance(share, Const):
                            yield operand, (), share

    def _of_fold(self, node: Component | Ranked, gradient: Expr, steps: Steps) -> Iterator[Term]:
        component = node.order if isinstance(node, Ranked) else node
        over, place = component.reduction, place_of(steps)
        value, name = over.values[component.position], over.reducer.name
        if name not in ("sum", "prod", "max", "min", "logsumexp"):
            picked, is_any = self._picked(node, over, place)
            yield from self.terms(substitute(value, picked), gradient, (*steps, is_any))
            return

        def kept(stem: str, fold: Expr) -> Expr:
            return self.hoister.stored(stem, Instantiation({})(fold), place)

        def count(stem: str, condition: Expr) -> Expr:
            return kept(stem, count_of(over.axes, call("and", over.when, condition)))

        inner: Steps = (*steps, *over.axes, *conjuncts(over.when))
        if name in ("max", "min", "logsumexp"):
            result = self.stored.get(node) or kept(name, node)
        if name in ("max", "min"):
            inner += (is_tied := Call(DType.BOOL, "eq", (value, result)),)
            gradient = real("div", gradient, count("ties", is_tied))
        elif name == "logsumexp":
            gradient = real("mul", gradient, real("exp", real("sub", value, result)))
        elif name == "prod":
            is_zero = Call(DType.BOOL, "eq", (value, Const(value.dtype, 0.0)))
            rest = replace(over, when=call("and", over.when, call("not", is_zero)))
            others, zeros = (
                kept("others", replace(component, reduction=rest)),
                count("zeros", is_zero),
            )
            # With a zero among the others, their product is 0.
            inner += (call("eq", zeros, select(is_zero, 1, 0)),)
            gradient = real("mul", gradient, select(is_zero, others, real("div", others, value)))
        yield from self.terms(value, gradient, inner)

    def _picked(self, node: Expr, over: Reduction, place: Place) -> tuple[dict[Expr, Expr], Expr]:
        """The indices of the tuple that an `argmax` or a sort picks, and whether there is one."""
        picked: dict[Expr, Expr] = {}
        identity = (integer(-1), over.reducer.identity[-1]) if over.reducer.identity else ()
        for axis in over.axes:
            values = sub(axis.var, axis.start), over.values[-1]
            order = replace(over, reducer=replace(over.reducer, identity=identity), values=values)
            label: Expr = Component(DType.INT64, order, 0)
            if isinstance(node, Ranked):
                label = Ranked(DType.INT64, Component(DType.INT64, order, 0), node.rank)
            label = self.hoister.stored(f"best_{axis.var.name}", label, place)
            picked[axis.var] = add(label, substitute(axis.start, picked))
        return picked, call("ge", label, 0) if identity else all_of(())


def place_of(steps: Steps) -> Place:
    axes = tuple(x for x in steps if isinstance(x, Axis))
    return reduce(Place.given, (x for x in steps if isinstance(x, Expr)), Place(axes))


def _merged(shares: Mapping[_Guards, Expr]) -> tuple[_Guards, Expr]:
    """When a value that several branches use counts, and its gradient."""
    common = _common(shares)
    own = [(all_of(guards[len(common) :]), share) for guards, share in shares.items()]
    if len(own) == 2 and own[0][0] is call("not", own[1][0]):
        return common, select(own[1][0], own[1][1], own[0][1])
    whole = reduce(plus, (select(condition, share, NOTHING) for condition, share in own))
    return (*common, *conjuncts(any_of(condition for condition, _ in own))), whole


def _common(paths: Collection[_Guards]) -> _Guards:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*paths, strict=False))
    return tuple(column[0] for column in columns)
