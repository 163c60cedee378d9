"""The neutral graph: nodes joined by named tensors, whatever file they came from."""

from __future__ import annotations

import gc
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, ItemsView, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from npugen.graph.errors import ModelError
from npugen.runtime.dtypes import DType

if TYPE_CHECKING:
    from npugen.graph.match import Region

Shape = tuple[int | None, ...]


class TensorType(NamedTuple):
    """`None` is unknown: as the dtype, as the shape (its rank too), or as one size."""

    dtype: DType | None = None
    shape: Shape | None = None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.dtype or '?'}[{', '.join(map(str, sizes))}]"


@dataclass(eq=False, slots=True)
class Node:
    """An absent input or output is `""`. `source` is the file's message; a new node has none.

    `after` and `captures` name tensors that the node needs but has no port for: its control
    edges, and what its subgraphs read from outside.
    """

    name: str
    type: str
    inputs: list[str]
    outputs: list[str]
    scope: str
    position: int
    attrs: Mapping[str, Any] = field(default_factory=dict)
    source: Any = None
    after: tuple[str, ...] = ()
    captures: tuple[str, ...] = ()
    device: str = ""
    description: str = ""

    @property
    def needs(self) -> list[str]:
        return [*filter(None, self.inputs), *self.captures, *self.after]

    @property
    def last_name(self) -> str:
        return self.name.rpartition("/")[2]

    def __str__(self) -> str:
        return f"{self.type} '{self.name or next(iter(self.outputs), '')}'"


class LazyAttrs(Mapping[str, Any]):
    """Attributes that are decoded when first read, as most never are."""

    __slots__ = ("_decode", "_source", "_values")

    def __init__(self, decode: Callable[[Any], dict[str, Any]], source: Any) -> None:
        self._decode, self._source = decode, source
        self._values: dict[str, Any] | None = None

    def _decoded(self) -> dict[str, Any]:
        if self._values is None:
            self._values = self._decode(self._source)
        return self._values

    def __getitem__(self, name: str) -> Any:
        return self._decoded()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded())

    def __len__(self) -> int:
        return len(self._decoded())

    def get(self, name: str, default: Any = None) -> Any:
        return self._decoded().get(name, default)

    def items(self) -> ItemsView[str, Any]:
        return self._decoded().items()


class Graph(ABC):
    """`outputs` are the tensors that are known by name outside the graph, and so must survive."""

    framework: ClassVar[str]
    dtype_codes: ClassVar[Mapping[int, DType]]

    def __init__(self, path: Path, nodes: Iterable[Node], opset: int = 0) -> None:
        self.path = path
        self.opset = opset
        self.nodes: dict[Node, None] = {}
        self.producers: dict[str, Node] = {}
        self.consumers: defaultdict[str, dict[Node, None]] = defaultdict(dict)
        self.outputs: set[str] = set()
        self.new_types: dict[str, TensorType] = {}
        self.is_changed = False
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        self.nodes[node] = None
        for tensor in node.outputs:
            if tensor:
                self.producers[tensor] = node
        for tensor in node.needs:
            self.consumers[tensor][node] = None

    def remove_unused(self, nodes: Iterable[Node]) -> list[Node]:
        """Remove those of the nodes that nothing uses, and then all that only they used."""
        producers, consumers = self.producers, self.consumers
        pending, removed = list(nodes), []
        while pending:
            node = pending.pop()
            for tensor in node.outputs:
                if consumers.get(tensor) or tensor in self.outputs:
                    break
            else:
                needs = node.needs
                # A placeholder is still fed, and a variable still restored.
                if node not in self.nodes or not (needs or self.is_literal(node.outputs[0])):
                    continue
                del self.nodes[node]
                removed.append(node)
                for tensor in node.outputs:
                    producers.pop(tensor, None)
                for tensor in needs:
                    users = consumers[tensor]
                    users.pop(node, None)
                    if not users and tensor in producers:
                        pending.append(producers[tensor])
        return removed

    def is_taken(self, tensor: str) -> bool:
        return tensor in self.producers or tensor in self.consumers

    def axis_names(self, tensor: str) -> Sequence[str]:
        """What the file calls each axis of a tensor, or "" where it gives no name."""
        return ()

    def keep(self, name: str) -> None:
        """Let the outputs of a node, named by any one of them, survive under their names."""
        node = self.producers.get(name) or self.producers.get(name.removesuffix(":0"))
        if node is None:
            raise ModelError(f"no node of {self.path} makes a tensor '{name}'")
        self.outputs.update(node.outputs)

    def sorted_nodes(self, cut_at: str = "") -> list[Node]:
        """Producers first, and otherwise as in the file. Nodes of type `cut_at` may close loops."""

        def needs(node: Node) -> Iterator[str]:
            return iter(() if node.type == cut_at else node.needs)

        ordered: list[Node] = []
        seen: set[Node | None] = {None}
        for root in sorted(self.nodes, key=lambda node: node.position):
            if root in seen:
                continue
            seen.add(root)
            stack = [(root, needs(root))]
            while stack:
                for tensor in stack[-1][1]:
                    producer = self.producers.get(tensor)
                    if producer is not None and producer not in seen:
                        seen.add(producer)
                        stack.append((producer, needs(producer)))
                        break
                else:
                    ordered.append(stack.pop()[0])
        return ordered

    def bodies(self) -> Iterator[Graph]:
        """The graphs that its nodes hold or call. One that was changed must be `put_back`."""
        return iter(())

    def put_back(self) -> None:
        """Make the changes to a body in the graph that it came from."""
        raise NotImplementedError

    def holds_exactly(self, tensor: str, dtype: DType) -> bool:
        """Whether the tensor is a weight that `narrow` can store as this type, with no change."""
        return False

    def narrow(self, tensor: str, dtype: DType) -> str:
        """The name of a copy of the weight in this type."""
        raise NotImplementedError

    def define(self, node: Node, region: Region, narrowed: Collection[str]) -> None:  # noqa: B027
        """Keep what a fused node replaces, if the format can run that in the kernel's place."""

    @abstractmethod
    def is_literal(self, tensor: str) -> bool:
        """Whether the file holds the tensor's value, and no caller can feed another."""

    @abstractmethod
    def literal(self, tensor: str, limit: int) -> NDArray[Any] | None:
        """A literal's value, if it is numeric and has at most `limit` elements."""

    @abstractmethod
    def declared_type(self, tensor: str) -> TensorType:
        """What the file, or its format's own inference, says of a tensor."""

    @abstractmethod
    def node_type(self, origin: str) -> str:
        """The type of the nodes that call an operator with this origin."""

    @abstractmethod
    def check_output(self, path: Path, fused_types: Collection[str] = ()) -> None:
        """Raise if `save` would replace a file that npugen did not write.

        `fused_types` are the origins of the operators that an earlier run may have put in.
        """

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write the model, whole or not at all."""


def unique_name(name: str, is_taken: Callable[[str], bool]) -> str:
    if not is_taken(name):
        return name
    return next(numbered for n in count(1) if not is_taken(numbered := f"{name}_{n}"))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would walk a large graph again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
