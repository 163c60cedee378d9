"""Folds lifted regions that differ only in sizes and numbers, and writes their two specs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npugen.graph.inference import Inference
from npugen.graph.lift.broadcasts import open_conditions
from npugen.graph.lift.formula import FormulaWriter, name_sizes
from npugen.graph.lift.names import Namer, identifier, idioms, step_name, tensor_name
from npugen.graph.lift.pattern import graph_pattern, scope_pattern
from npugen.graph.lift.record import Lifted
from npugen.graph.lift.stages import long_axes
from npugen.graph.lift.text import condition_text, shape_texts
from npugen.graph.model import Node
from npugen.graph.nodes.symbolic import Number, Reduce, State, Tensor
from npugen.graph.scopes import Scope
from npugen.runtime.dtypes import DType
from npugen.spec.operators import default_origin
from npugen.spec.yaml_writer import Inline, Row, dump

# What a number is called, by the node that it is an operand of.
_ROLES = {"Add": "offset", "Sub": "offset", "Mul": "scale", "Div": "divisor", "Pow": "exponent"}
_ONLY_RELABELS = {"expand_dims", "squeeze", "reshape", "len", "fold", "shape"}


def fold_repeats(regions: Iterable[Lifted]) -> list[Family]:
    groups: dict[str, list[Lifted]] = {}
    for lifted in regions:
        named = plain_names(lifted)
        outline = operator_keys(lifted, named, Namer(True, named.values()))
        doubles = [
            number.value if _needs_64_bits(number) else 0 for number in lifted.numbers.values()
        ]
        key = f"{outline}{graph_pattern(lifted, named, True)}{doubles}"
        groups.setdefault(key, []).append(lifted)
    return [Family(members) for members in groups.values()]


def plain_names(lifted: Lifted) -> dict[Tensor, str]:
    """Names that are the same for all repeats, with each number an attribute."""
    return _names(lifted, list(range(len(lifted.numbers))), Namer(plain=True))


def _needs_64_bits(number: Number) -> bool:
    """Such a number cannot be an attribute, which both formats hold in 32 bits."""
    with np.errstate(over="ignore"):
        return number.dtype is DType.FLOAT64 and float(np.float32(number.value)) != number.value


@dataclass(eq=False)
class Family:
    """Regions that one operator serves. Its names come from the first."""

    members: list[Lifted]

    @property
    def inference(self) -> Inference:
        return self.members[0].inference

    def _named(self) -> dict[Tensor, str]:
        """Numbers that differ between members are attributes, and those that vary alike are one."""
        values = [[repr(n.value) for n in member.numbers.values()] for member in self.members]
        columns = list(zip(*values, strict=True))
        firsts = [columns.index(column) if len(set(column)) > 1 else None for column in columns]
        return _names(self.members[0], firsts, Namer())

    def suggested_name(self) -> str:
        """The scope that holds the nodes, and the types in it that say the most."""
        types = [node.type for node in self.members[0].nodes]
        kinds = dict.fromkeys(types)
        telling = [kind for kind in kinds if kind not in (*_ROLES, "Sqrt") and self._computes(kind)]
        words = idioms(types, telling or list(kinds))[:3]
        scope = Counter(map(_scope_word, self.members)).most_common(1)[0][0]
        return "_".join(dict.fromkeys(filter(None, [scope, *words])))

    def _computes(self, node_type: str) -> bool:
        entry = self.inference.table.get(node_type)
        return entry is not None and not (entry.calls <= _ONLY_RELABELS and not entry.is_pointwise)

    def operator_spec(self, name: str, doc: str) -> str:
        named = self._named()
        body = operator_keys(self.members[0], named, Namer(False, named.values()))
        return dump({"op": name, "doc": doc, **body})

    def fusion_spec(
        self, name: str, *, scope: Scope | None = None, only: Sequence[str] | None = None
    ) -> str:
        """It matches by scope, given that of the first member, and otherwise by dataflow."""
        framework, first, named = self.inference.graph.framework, self.members[0], self._named()
        spec: dict[str, Any] = {"fusion": name, "framework": framework}
        result = {"type": default_origin(name)[framework]}
        if scope is None:
            spec |= {
                "graph": graph_pattern(first, named, False),
                "result": Inline(result),
            }
        else:
            features, ports = scope_pattern(first, named, scope)
            spec["scopes"] = {name: {key: Inline(value) for key, value in features.items()}}
            sides = {side: {k: _inline(v) for k, v in part.items()} for side, part in ports.items()}
            spec |= {"match": name, "result": result | sides}
        return dump(spec if only is None else spec | {"only": list(only)})


def _names(lifted: Lifted, attributes: Sequence[int | None], namer: Namer) -> dict[Tensor, str]:
    """`attributes` has, for each number that is one, the position of the first that shares it."""
    name_sizes(list(lifted.inputs.values()))
    graph, named = lifted.inference.graph, {}
    ranks = {t: len(long_axes(x)) for t, x in lifted.inputs.items() if not graph.is_literal(t)}
    data = [tensor for tensor, rank in ranks.items() if rank == max(ranks.values())]
    for tensors, lone, letter in (
        (lifted.outputs, [*lifted.outputs], "y"),
        (lifted.inputs, data, "x"),
    ):
        for tensor, value in tensors.items():
            named[value] = namer(letter if lone == [tensor] else tensor_name(graph, tensor))
    numbers = list(lifted.numbers.items())
    for ((node, key), number), first in zip(numbers, attributes, strict=True):
        if first is not None:
            named[number] = named.get(numbers[first][1]) or namer(_role(node, key))
    return named


def _scope_word(lifted: Lifted) -> str:
    outermost = min((node.scope for node in lifted.nodes if node.scope), key=len, default="")
    return identifier(outermost, "").rstrip("0123456789_")


def _role(node: Node, key: int | str) -> str:
    if isinstance(key, str):
        return key
    return next((role for kind, role in _ROLES.items() if kind in node.type), "bound")


def operator_keys(lifted: Lifted, named: dict[Tensor, str], namer: Namer) -> dict[str, Any]:
    """All of an operator spec but its name."""

    def name_stage(stage: Tensor) -> str:
        node = lifted.makers[stage]
        if isinstance(stage, State):
            return namer("state")
        is_part = "Reduce" not in node.type
        return namer(stage.reducer if isinstance(stage, Reduce) and is_part else step_name(node))

    writer = FormulaWriter(named, name_stage)
    compute = writer.write(list(lifted.outputs.values()))
    # One input of each dtype states it, so that one edit gives the operator another column.
    holders: dict[object, str] = {}
    spec: dict[str, Any] = {"inputs": {}, "outputs": {}}
    for side, tensors in (("inputs", lifted.inputs), ("outputs", lifted.outputs)):
        for value in tensors.values():
            dtype = holders.get(value.dtype, str(value.dtype))
            spec[side][named[value]] = Inline(shape=shape_texts(value.shape), dtype=dtype)
            if value in lifted.stretched:
                spec[side][named[value]]["broadcast"] = True
            if side == "inputs":
                holders.setdefault(value.dtype, named[value])
    numbers = [number for number in lifted.numbers.values() if number in named]
    if numbers:
        spec["attrs"] = {named[number]: Inline(type="float") for number in numbers}
    if conditions := open_conditions(list(lifted.inputs.values())):
        spec["requires"] = list(map(condition_text, conditions))
    if writer.locals:
        spec["locals"] = {name: Inline(shape=shape) for name, shape in writer.locals.items()}
    return spec | {"compute": compute}


def _inline(value: Any) -> Any:
    return Inline(value) if isinstance(value, dict) else Row(value)
