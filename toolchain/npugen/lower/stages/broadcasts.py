"""Taking a broadcast input to be constant along some axes, to hoist work out of their loops."""

from __future__ import annotations

from collections.abc import Iterator

from npugen.ir.arith.algebra import ZERO, call
from npugen.ir.costs import is_slow
from npugen.ir.expr import Axis, Call, Expr, Read, rewriter, walk
from npugen.ir.program import Program, Stage, Tensor
from npugen.loops.layout import stride
from npugen.loops.plan import Plan, all_axes, map_stage, stage_nodes

# An input's name, and the position of one of its stored axes.
InputAxis = tuple[str, int]


def pin_uniform_axes(plan: Plan) -> Plan:
    """`b[i, j]` becomes `b[i, 0]` where the plan takes the last stride of `b` to be 0."""
    if not plan.uniform:
        return plan
    tensors = plan.program.tensors
    places = [(name, tensors[name].stored_axes[at].axis) for name, at in _counted(plan)]

    def pinned(stage: Stage) -> Stage:
        axes = all_axes(stage)

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Read):
                return node
            subscripts = list(node.subscripts)
            for at in (at for name, at in places if name == node.tensor):
                index, size = subscripts[at], tensors[node.tensor].shape[at]
                # Any other subscript may be out of range, and must stay to be checked.
                if Axis(index, ZERO, size) in axes.values():  # type: ignore[arg-type]
                    subscripts[at] = ZERO
            return node.with_operands(tuple(subscripts))

        return map_stage(stage, rewriter(rule))

    zeros = (_is_uniform(tensors[name], at) for name, at in _counted(plan))
    return plan.with_stages(map(pinned, plan.program.stages)).assuming(zeros)


def _is_uniform(tensor: Tensor, position: int) -> Expr:
    size = tensor.shape[tensor.stored_axes[position].axis]
    return call("or", call("eq", stride(tensor, position), 0), call("eq", size, 1))


def _counted(plan: Plan) -> Iterator[InputAxis]:
    """The plan's uniform axes, counted from the first."""
    return ((name, at % len(plan.program.tensors[name].stored_axes)) for name, at in plan.uniform)


def uniform_choices(program: Program) -> Iterator[tuple[InputAxis, ...]]:
    """For each set of broadcast inputs with slow work of its own: as a column, and as a row."""
    for group in _slow_groups(program):
        yield tuple((tensor.name, -1) for tensor in group)
        if not any(tensor.is_batched for tensor in group):
            rows = tuple((x.name, at) for x in group for at in range(-len(x.shape), -1))
            yield from [rows] if rows else []


def _slow_groups(program: Program) -> list[tuple[Tensor, ...]]:
    """Those under a slow function or a divisor, the later inputs first: the first is often full."""
    inputs = [x for x in program.tensors.values() if x.broadcast and x.shape]
    sources: dict[str, set[str]] = {}

    def origins(expr: Expr) -> set[str]:
        names = (node.tensor for node in walk([expr]) if isinstance(node, Read))
        return {found for name in names for found in sources.get(name, {name})}

    groups: set[frozenset[str]] = set()
    for stage in program.stages:
        for node in (x for x in stage_nodes(stage) if isinstance(x, Call)):
            if node.op == "div" or is_slow(node):
                groups.add(frozenset(origins(node.args[1] if node.op == "div" else node)))
        for result in stage.results:
            sources.setdefault(result.tensor, set()).update(origins(result.value))
    shaped = {x.name for x in program.arguments if x.shape and x.name not in sources}
    # Something else must vary, or the axis would not be stretched.
    found = (names & shaped for names in groups if not shaped <= names)
    fitting = {names for names in found if names and names <= {x.name for x in inputs}}
    ordered = sorted(fitting, key=lambda names: [x.name in names for x in inputs])
    return [tuple(x for x in inputs if x.name in names) for names in ordered]
