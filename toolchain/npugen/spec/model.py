"""Checked specs. Each keeps the document that it was read from, and so its positions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.spec.source import Document, Place, Text

if TYPE_CHECKING:
    from npugen.spec.load import Specs

Number = bool | int | float

# Marks a shape or a formula that is still to be written.
UNWRITTEN = "TODO"


def holds(dtype: DType, value: Number) -> bool:
    """Whether an element of `dtype` can be `value`, but for a float's rounding."""
    if dtype.is_float:
        return isinstance(value, float) or abs(value) < 2**1000
    return dtype.lowest <= value <= dtype.highest and value == int(value)


@dataclass(frozen=True)
class Sample:
    """What a valid input is: values from `range[0]` up to, and not including, `range[1]`."""

    range: tuple[Text, Text] | None = None
    sorted: bool = False


@dataclass(frozen=True)
class TensorSpec:
    """`shape` lists the sizes after any `...`, and is None while it is still to be written."""

    name: str
    shape: tuple[Text, ...] | None
    batched: bool = False
    optional: bool = False
    default: Number = 0
    scalar: bool = False
    scalar_list: bool = False
    value_depend: bool = False
    broadcast: bool = False
    dynamic: bool = False
    updates: str | None = None
    sample: Sample = Sample()
    doc: str = ""
    origin: Mapping[str, str] = field(default_factory=dict)
    place: Place = field(default=Place(), compare=False, repr=False)

    @property
    def shape_text(self) -> str:
        if self.shape is None:
            return UNWRITTEN
        return f"[{', '.join(['...'] * self.batched + [size.value for size in self.shape])}]"


class AttrType(StrEnum):
    INT = "int"
    FLOAT = "float"
    BOOL = "bool"
    LIST_INT = "list_int"
    LIST_FLOAT = "list_float"
    STRING = "string"
    AXIS = "axis"

    @property
    def is_list(self) -> bool:
        return self.value.startswith("list_")

    @property
    def element(self) -> type[Number]:
        """A kernel gets a string as its position among the words that it knows."""
        return {"float": float, "bool": bool}.get(self.value.removeprefix("list_"), int)

    @property
    def dtype(self) -> DType:
        return {int: DType.INT64, float: DType.FLOAT64, bool: DType.BOOL}[self.element]


@dataclass(frozen=True)
class Attribute:
    """With no `default`, every call must give it. `length` is a number, a size symbol, or open.

    A string may have `choices`. An axis says where the sizes in `of` really lie. `required`, if
    it is given, is what an exported prototype says.
    """

    name: str
    type: AttrType
    default: Number | tuple[Number, ...] | str | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    length: int | str | None = None
    doc: str = ""
    origin: Mapping[str, str] = field(default_factory=dict)
    place: Place = field(default=Place(), compare=False, repr=False)
    choices: tuple[str, ...] = ()
    of: tuple[str, ...] = ()
    required: bool | None = None


@dataclass(frozen=True)
class Signature:
    """A dtype and a format for each input and then each output."""

    dtypes: Mapping[str, DType]
    formats: Mapping[str, Format]

    def __hash__(self) -> int:
        return hash((*self.dtypes.values(), *self.formats.values()))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {self.entry(name)}" for name in self.dtypes)

    def of(self, kind: str, name: str) -> str:
        """A tensor's `dtype` or `format`."""
        return self.dtypes[name] if kind == "dtype" else self.formats[name]

    def entry(self, name: str) -> str:
        format = self.formats[name]
        return f"{self.dtypes[name]}" if format is Format.ND else f"{self.dtypes[name]} {format}"


@dataclass(frozen=True)
class Column:
    """One signature of the table. `query` is the signature whose binary it asks to share."""

    number: int
    signature: Signature
    query: Signature

    @property
    def dtypes(self) -> Mapping[str, DType]:
        return self.signature.dtypes

    @property
    def formats(self) -> Mapping[str, Format]:
        return self.signature.formats

    def in_float64(self) -> Column:
        """The column with every float tensor, and so every float literal, in full precision."""
        dtypes = {name: DType.FLOAT64 if t.is_float else t for name, t in self.dtypes.items()}
        signature = replace(self.signature, dtypes=dtypes)
        return Column(self.number, signature, signature)


@dataclass(frozen=True)
class Example:
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    place: Place = field(default=Place(), compare=False, repr=False)


@dataclass(frozen=True)
class Grad:
    """The key `grad`. Without `inputs` it is of all that can have one, and without `op` derived."""

    inputs: tuple[Text, ...] = ()
    op: Text | None = None


@dataclass(frozen=True)
class Backward:
    """`operator` takes the inputs, the gradients of `outputs` and the `saved` outputs themselves.

    It gives the gradients of `inputs`.
    """

    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    saved: tuple[str, ...]


@dataclass(frozen=True)
class Operator:
    """`origin` has the node type for `onnx`, `tensorflow` and `ascend`, defaults filled in."""

    name: str
    doc: str
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    attrs: Mapping[str, Attribute]
    locals: Mapping[str, TensorSpec]
    compute: Text
    schedule: Text | None
    requires: tuple[Text, ...]
    origin: Mapping[str, str]
    examples: tuple[Example, ...]
    columns: tuple[Column, ...]
    document: Document = field(repr=False)
    grad: Grad | None = None
    # What `grad` stands for, once `with_gradients` has found it.
    backward: Backward | None = field(default=None, compare=False, repr=False)
    # What `npugen tune` wrote for it.
    tuned: Text | None = None
    # The specs that it was read with, whose operators its formula may call.
    neighbours: Specs | None = field(default=None, compare=False, repr=False)

    @property
    def place(self) -> Place:
        return self.document.place

    @property
    def tuned_path(self) -> Path | None:
        source = self.place.source
        return source.path.with_name(f"{self.name}.schedule") if source else None

    @property
    def tensors(self) -> dict[str, TensorSpec]:
        return {**self.inputs, **self.outputs}

    @property
    def ignores_format(self) -> bool:
        """Whether all shapes, scalars aside, are `[...]`, so that formats are only labels."""
        tensors = self.tensors.values()
        return all(t.shape == () for t in tensors) and any(t.batched for t in tensors)

    @property
    def input_defaults(self) -> dict[str, Number]:
        return {name: spec.default for name, spec in self.inputs.items() if spec.optional}

    def axis_of(self, tensor: TensorSpec) -> Attribute | None:
        """The attribute that says where the tensor's last listed axis lies, if it has others."""
        if not tensor.shape or len(tensor.shape) + tensor.batched < 2:
            return None
        return next((x for x in self.attrs.values() if tensor.shape[-1].value in x.of), None)

    @property
    def attr_defaults(self) -> dict[str, Any]:
        return {name: attr.default for name, attr in self.attrs.items() if attr.default is not None}


@dataclass(frozen=True)
class ReducerSpec:
    name: str
    doc: str
    state: tuple[str, ...]
    identity: Text
    combine: Text
    associative: bool
    commutative: bool
    document: Document = field(repr=False)
    attrs: Mapping[str, Attribute] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return self.document.place
