"""Handing one tile of a contraction to the micro-kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from npugen.ir.arith.algebra import all_of, call, cast, number, product, select, simplify
from npugen.ir.arith.intervals import bound
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.arith.ranges import Ranges
from npugen.ir.bounds import Bounds, union
from npugen.ir.expr import Axis, Component, Expr, Kind, Read, Reduction, Turn, Var, substitute, walk
from npugen.ir.places import outermost_folds
from npugen.ir.program import Result, Stage, map_stage, tensors_in, written
from npugen.loops.contraction import Contraction, contraction_of, multiplied
from npugen.loops.plan import Packing, Plan, Product
from npugen.passes.monoids import plain_monoid
from npugen.passes.stage_loops import memory_order, stored_places
from npugen.passes.substitution import Instantiation
from npugen.runtime.dtypes import DType
from npugen.schedule.operands import packed, readable_if
from npugen.schedule.tile_stages import TileStages, folded, highest, is_finite
from npugen.schedule.tiling import longest, require_open
from npugen.schedule.transformation import Illegal, Level, require, transformation

SMALL_INTEGERS = (DType.INT8, DType.UINT8, DType.INT16)
# An attribute in a product of integers is taken to be a zero point.
_LARGEST_ATTRIBUTE = 255
_FEWEST_TERMS = 256


@transformation(Level.TILING)
def tensorize(plan: Plan, stage: Stage, fold: Expr) -> Plan:
    """The sum gets a stage of its own, as does each operand that cannot be read where it lies."""
    require_open(plan, stage)
    is_outermost = isinstance(fold, Component) and fold in outermost_folds(stage)
    found = contraction_of(fold, stage.axes) if isinstance(fold, Component) else None
    if not (is_outermost and found) or found.batch or found.groups:
        raise Illegal(
            "a sum of products of two operands, which have no axis of the stage in common"
        )
    require(not plan.mutable(tensors_in(fold)), "operands that stay as they are")
    tensors, new = plan.program.tensors, TileStages(plan, stage.when)
    axes = tuple(x for x in memory_order(tensors, stage) if x.var in fold.free)
    depth = _depth_of(plan, stage, found)
    dtypes, assumed = _stored_types(plan, found, product(longest(x, stage.turns) for x in depth))
    elements = []
    for operand, dtype in zip(found.operands, dtypes, strict=True):
        value = cast(dtype.wide, multiplied(operand.factors))
        value = select(all_of(operand.filters), value, number(value.dtype, 0))
        is_stored = isinstance(value, Read) and tensors[value.tensor].dtype is dtype
        needs = readable_if(plan, value, operand.axes, depth, stage.turns) if is_stored else None
        if needs is None:
            value, needs = packed(new, value, dtype, (*operand.axes, *depth), stage.turns)
        assumed += needs
        elements.append(value)
    total = folded("sum", number(elements[0].dtype, 0), depth)
    over = Reduction(total.reduction.reducer, depth, all_of(found.filters), (multiplied(elements),))
    if not fold.dtype.is_float:
        over = replace(over, reducer=replace(over.reducer, identity=(number(DType.INT32, 0),)))
    total = Component(elements[0].dtype, plain_monoid(over), 0)

    def with_sum(element: Expr) -> Stage:
        values: dict[Expr, Expr] = {x: x for x in outermost_folds(stage)}
        values[fold] = cast(fold.dtype, element)
        return map_stage(stage, lambda x: simplify(substitute(x, values)))

    (result, *others), rest = with_sum(total).results, []
    is_alone = result.value is total and not others and len(axes) == len(stage.axes)
    if not (is_alone and tensors[result.tensor].dtype is total.dtype):
        name = new.tensor("product", total.dtype, (highest(x.stop, stage.turns) for x in axes))
        result = Result(name, tuple(x.var for x in axes), total)
        rest = [with_sum(result.element)]
    new.add(Product(axes, (result,), turns=stage.turns))
    if fold.dtype.is_float:
        _watch(new, found, result.element, elements, axes, depth, stage.turns)
    done = plan.replacing_stage(stage, *new.stages, *rest, tensors=new.tensors.values())
    return done.assuming(assumed)


def _depth_of(plan: Plan, stage: Stage, found: Contraction) -> tuple[Axis, ...]:
    """The axes of the sum, wide enough for the whole tile, in an operand's order in memory."""
    axes = []
    for axis in found.depth:
        start, stop = (
            bound(axis.start, stage.axes, upper=False),
            bound(axis.stop, stage.axes, upper=True),
        )
        if not (start and stop) or (start.free | stop.free) & {x.var for x in found.depth}:
            raise Illegal("ranges that do not depend on each other")
        axes.append(Axis(axis.var, start, stop))
    indices = {x.var for x in axes}
    reads = (x for x in walk([found.fold]) if isinstance(x, Read))
    best = max(reads, key=lambda x: len(indices.intersection(x.subscripts)), default=None)
    places = stored_places(plan.program.tensors, best, indices) if best else {}
    return tuple(sorted(axes, key=lambda x: places.get(x.var, -1)))


def _stored_types(plan: Plan, found: Contraction, terms: Expr) -> tuple[list[DType], list[Expr]]:
    """In which the operands are read, and what a call must meet for integers to be exact."""
    if found.fold.dtype.is_float:
        in_panels = {
            x for stage in plan.program.stages if type(stage) is Packing for x in written(stage)
        }
        floats = [found.fold.dtype] * 2
        for at, operand in enumerate(found.operands):
            match operand.factors:
                case (Read(dtype, name),) if name in in_panels and {dtype} == set(floats):
                    floats[at] = plan.program.tensors[name].dtype
        return floats, []
    ranges = Ranges(plan.program.tensors, _LARGEST_ATTRIBUTE)
    values = [multiplied(operand.factors) for operand in found.operands]
    a, b = (union(ranges(x), Bounds(0, 0)) for x in values)
    dtypes = [next((x for x in SMALL_INTEGERS if side.fit(x)), None) for side in (a, b)]
    most = int(DType.INT32.highest) // max(a.magnitude * b.magnitude, 1)
    require(all(dtypes) and most >= _FEWEST_TERMS, "floats, or integers of about 8 bits")
    attributes = sorted((x for x in found.fold.free if x.kind is Kind.SMALL), key=sort_key)
    used = (x for x in attributes if any(x in y.free for y in _arithmetic(values)))
    limits = (call("le", call("abs", x), _LARGEST_ATTRIBUTE) for x in used)
    return list(filter(None, dtypes)), [call("le", terms, most), *limits]


def _arithmetic(values: Iterable[Expr]) -> Iterator[Expr]:
    """The variables that `values` use other than in a subscript."""
    for value in values:
        if isinstance(value, Var):
            yield value
        elif not isinstance(value, Read):
            yield from _arithmetic(value.operands)


def _watch(
    new: TileStages,
    found: Contraction,
    total: Read,
    elements: Sequence[Expr],
    axes: Sequence[Axis],
    depth: Sequence[Axis],
    turns: tuple[Turn, ...],
) -> None:
    """A zero for a missing term gives NaN with an infinity, and regrouping may overflow."""
    if found.is_regrouped:
        return new.check(turns, axes, is_finite(total))
    pairs = zip(found.operands, elements[::-1], strict=True)
    if not (others := [element for operand, element in pairs if operand.filters]):
        return None
    fresh_fold = Instantiation({})
    failed = new.local("failed", turns, (), fresh_fold(folded("any", call("isnan", total), axes)))
    # A NaN is the formula's own, unless the other operand has something that is not finite.
    for element in others:
        first, *rest = (x for x in (*axes, *depth) if x.var in element.free)
        only_then = replace(first, stop=select(failed, first.stop, first.start))
        new.check(turns, (only_then, *rest), is_finite(element))
    return None
