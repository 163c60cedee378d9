"""Runs nodes on symbolic tensors, which records what they compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npugen.graph.errors import Unsupported
from npugen.graph.inference import Inference
from npugen.graph.lift.broadcasts import merge_broadcast_sizes, open_conditions
from npugen.graph.lift.rounding import as_node_leaves_it
from npugen.graph.model import Node
from npugen.graph.nodes import sizes, views
from npugen.graph.nodes.symbolic import Input, Map, Number, Opaque, Reduce, Tensor, walk
from npugen.graph.values import holds_floats, plain
from npugen.runtime.dtypes import DType

BATCH = "..."
# On integers these give floats in a formula, and integers in a graph.
_FLOAT_ONLY = ("truediv", "pow", "sqrt", "round", "erf")


class Unliftable(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"{node} cannot be lifted, as {reason}")
        self.node = node


class Guess(NamedTuple):
    """What to take a tensor of unknown rank for: this many axes, perhaps after `...`."""

    rank: int
    is_batched: bool


@dataclass(eq=False)
class Lifted:
    """`inputs` and `outputs` are by the graph's names. `numbers` are the floats in its nodes.

    `stretched` has the inputs that need `broadcast: true`.
    """

    inference: Inference
    nodes: list[Node] = field(default_factory=list)
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    numbers: dict[tuple[Node, int | str], Number] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    makers: dict[Tensor, Node] = field(default_factory=dict)
    stretched: set[Tensor] = field(default_factory=set)


def lift(
    inference: Inference,
    nodes: Sequence[Node],
    outputs: Sequence[str],
    ranks: Mapping[str, int] | None = None,
    guess: Guess | None = None,
) -> Lifted:
    """`nodes` have producers first. Raises `Unliftable` for the first that has no formula.

    `ranks` has those that the graph does not state, of tensors whose rank never changes.
    """
    return _Recorder(inference, ranks or {}, guess).run(nodes, outputs)


def _is_16_bit_float(tensor: Tensor) -> bool:
    return tensor.dtype in (DType.FLOAT16, DType.BFLOAT16)


class _Recorder:
    def __init__(self, inference: Inference, ranks: Mapping[str, int], guess: Guess | None) -> None:
        self._inference, self._ranks, self._guess = inference, ranks, guess
        self._lifted = Lifted(inference)
        self._values: dict[str, Any] = {}
        self._batch = sizes.variable(BATCH)
        self._symbols: dict[sizes.Size, sizes.Size] = {}

    def run(self, nodes: Sequence[Node], outputs: Sequence[str]) -> Lifted:
        lifted = self._lifted
        for node in nodes:
            try:
                results = self._typed(node, self._apply(node))
                for tensor in walk([r for r in results if isinstance(r, Tensor)], lifted.makers):
                    self._check(tensor)
                    lifted.makers[tensor] = node
            except Unsupported as fault:
                raise Unliftable(node, str(fault)) from None
            self._values.update(zip(node.outputs, results, strict=False))
            lifted.nodes.append(node)
        for name in outputs:
            value, node = self._values[name], self._inference.graph.producers[name]
            if not isinstance(value, Tensor) or not lifted.inputs:
                raise Unliftable(node, "it computes a shape, not data")
            # An output of its own, even where it is an input or another output under a new name.
            is_shared = isinstance(value, Input) or value in lifted.outputs.values()
            # A formula reads an output as it is stored, where later nodes take the wide value.
            is_shared |= _is_16_bit_float(value) and any(value in t.operands for t in lifted.makers)
            value = views.expand_dims(value, ()) if is_shared else value
            value.dtype = self._inference.type(name).dtype or value.dtype
            lifted.outputs[name], lifted.makers[value] = value, node
        needed = [size for tensor in lifted.outputs.values() for size in tensor.shape]
        needed += [size for tensor in lifted.makers for size in tensor.depends_on]
        if self._mixes_up_batch():
            raise Unliftable(nodes[-1], "it depends on a rank that is unknown")
        lifted.stretched = merge_broadcast_sizes(list(lifted.inputs.values()), needed)
        return lifted

    def _apply(self, node: Node) -> list[Any]:
        entry = self._inference.table.get(node.type)
        if entry is None:
            raise Unsupported(f"npugen has no formula for {node.type}")
        ports = entry.port_names(len(node.inputs))
        data = [
            t for t, port in zip(node.inputs, ports, strict=True) if t and port not in entry.static
        ]
        is_on_data = any(self._is_data(tensor) for tensor in data)
        inputs = [
            self._operand(node, k, port in entry.static, is_on_data) if tensor else None
            for k, (tensor, port) in enumerate(zip(node.inputs, ports, strict=True))
        ]
        attrs = dict(node.attrs)
        for name, value in {**entry.attrs, **attrs}.items():
            if isinstance(value, float):
                attrs[name] = self._number(node, name, value, (), None)
        return self._inference.table.apply(node, inputs, attrs=attrs)

    def _typed(self, node: Node, results: list[Any]) -> list[Any]:
        typed = []
        for name, result in zip(node.outputs, results, strict=False):
            if name and isinstance(result, Tensor):
                result.dtype = result.dtype or self._inference.type(name).dtype
                steps = list(walk([result], self._lifted.makers))
                result = as_node_leaves_it(result, steps, self._inference.graph.framework)
            typed.append(result)
        return typed

    def _is_data(self, tensor: str) -> bool:
        if tensor in self._values:
            return isinstance(self._values[tensor], Tensor)
        constant = self._inference.constant(tensor)
        return constant is None or constant.dtype.kind not in "iu"

    def _operand(self, node: Node, position: int, is_static: bool, is_on_data: bool) -> Any:
        tensor, lifted = node.inputs[position], self._lifted
        if tensor in self._values:
            return self._values[tensor]
        constant = self._inference.constant(tensor)
        if constant is None and is_static:
            raise Unsupported("its axes, bounds or shape are computed at run time")
        if constant is not None:
            if constant.size == 1 and holds_floats(constant) and not is_static:
                dtype = DType(constant.dtype.name)
                return self._number(node, position, plain(constant)[0], constant.shape, dtype)
            if constant.size == 1 or is_static or not is_on_data:
                lifted.constants[tensor] = plain(constant) if constant.ndim else plain(constant)[0]
                return constant
        if tensor not in lifted.inputs:
            lifted.inputs[tensor] = self._input(tensor)
        return lifted.inputs[tensor]

    def _number(
        self, node: Node, key: int | str, value: float, shape: tuple[int, ...], dtype: DType | None
    ) -> Number:
        number = self._lifted.numbers[node, key] = Number(shape, dtype, value=value)
        return number

    def _input(self, tensor: str) -> Tensor:
        dtype, declared = self._inference.type(tensor)
        if dtype is None:
            raise Unsupported(f"the dtype of '{tensor}' is unknown, or not one of npugen's")
        if (declared is None or None in declared) and (known := self._inference.sizes.of(tensor)):
            return Input(list(map(self._size, known)), dtype)
        if declared is None and tensor in self._ranks:
            declared = (None,) * self._ranks[tensor]
        if declared is None:
            if self._guess is None:
                raise Unsupported(f"the rank of '{tensor}' is unknown")
            axes = [sizes.variable() for _ in range(self._guess.rank)]
            return Input([self._batch] * self._guess.is_batched + axes, dtype)
        return Input(list(map(self._size, declared)), dtype)

    def _size(self, known: sizes.Size | None) -> sizes.Size:
        """Dynamic axes that the graph makes equal share a symbol."""
        if isinstance(known, sizes.Sum):
            return self._symbols.setdefault(known, sizes.variable())
        return 1 if known == 1 else sizes.variable("", known)

    def _check(self, tensor: Tensor) -> None:
        if isinstance(tensor, Opaque):
            raise Unsupported(tensor.reason)
        if isinstance(tensor, Reduce):
            reduced = [tensor.operands[0].shape[axis] for axis in tensor.axes]
            if any(size == self._batch for size in reduced):
                raise Unsupported("it reduces axes whose number is unknown")
        is_integer = tensor.dtype and tensor.dtype.is_integer
        if isinstance(tensor, Map) and is_integer and tensor.function in _FLOAT_ONLY:
            raise Unsupported(f"a formula computes it in a wider type than {tensor.dtype}")

    def _mixes_up_batch(self) -> bool:
        """`...` must stay in front, be tied to no other size, and be the same for every output."""
        lifted, symbol = self._lifted, sizes.lone_term(self._batch)
        inputs = list(lifted.inputs.values())
        batched = {x for x in inputs if any(size is self._batch for size in x.raw_shape)}
        if not batched:
            return False
        if sizes.resolve(self._batch) != self._batch:
            return True
        others = [size for tensor in lifted.makers for size in tensor.depends_on]
        others += [size for each in open_conditions(inputs) for pair in each for size in pair]
        for tensor in (*inputs, *lifted.makers):
            may_lead = tensor in batched or not isinstance(tensor, Input)
            others += tensor.shape[may_lead and tensor.shape[:1] == (self._batch,) :]
        return any(symbol in sizes.symbols(size) for size in others) or any(
            output.shape[:1] == (self._batch,) and not batched <= set(walk([output]))
            for output in lifted.outputs.values()
        )
