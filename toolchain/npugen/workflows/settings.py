"""The sizes and attributes at which `bench` and `tune` call an operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npugen.runtime.dtypes import DType
from npugen.runtime.errors import NpugenError
from npugen.spec import Attribute, Column, Operator
from npugen.spec.model import AttrType
from npugen.spec.source import Text
from npugen.workflows.samples import Case, Sampler

# The name by which all the axes of `...` are given one size.
BATCH = "batch"


@dataclass(frozen=True)
class Settings:
    """Sizes and attributes by name. Each applies to the operators that have it."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def check(self, samplers: Sequence[Sampler]) -> None:
        _check_names("size", self.sizes, [name for x in samplers for name in _size_names(x)])
        _check_names("attribute", self.attrs, [name for x in samplers for name in x.operator.attrs])
        for operator in (sampler.operator for sampler in samplers):
            for name in self.attrs.keys() & operator.attrs.keys():
                _check_value(operator.attrs[name], self.attrs[name])

    def draw(self, sampler: Sampler, free: Mapping[str, int] | None = None) -> Case:
        """The same call each time. The sizes that are left open lie near those in `free`."""
        return sampler.draw(
            np.random.default_rng(0),
            sizes=self.sizes,
            near=free,
            attrs=sampler.operator.attr_defaults | {**self.attrs},
            batch=({**(free or {}), **self.sizes}.get(BATCH, 1),),
            elements=np.inf,
        )


def call_sampled(call: Callable[[], Any], case: Case) -> Any:
    """Its results, or an error that says how to get a call that the operator takes."""
    try:
        return call()
    except (ValueError, IndexError, TypeError) as fault:
        raise NpugenError(
            f"{case.operator.name} refuses the sampled {case}: {fault}; say what is valid with"
            " `sample` or `requires`, or give other sizes or attributes"
        ) from None


def as_operator(sampler: Sampler, name: str) -> Operator:
    """Its column alone: a call with no `out` could not reach one that only outputs set apart."""
    program, signature = sampler.program, sampler.column.signature
    lines = (*program.schedule, *(replace(x, column=None) for x in program.variants))
    schedule, columns = Text("\n".join(map(str, lines))), (Column(1, signature, signature),)
    alone = replace(sampler.operator, name=name, schedule=schedule, columns=columns)
    return replace(alone, grad=None, backward=None)


def shaping_names(sampler: Sampler) -> list[str]:
    """The sizes that the shape of some argument depends on."""
    shaping = {v.name for x in sampler.program.arguments for size in x.shape for v in size.free}
    return [name for name in _size_names(sampler) if name == BATCH or name in shaping]


def _size_names(sampler: Sampler) -> list[str]:
    batched = any(tensor.is_batched for tensor in sampler.program.arguments)
    return [BATCH] * batched + [symbol.name for symbol in sampler.program.symbols]


def _check_names(kind: str, given: Mapping[str, Any], known: list[str]) -> None:
    for name in given.keys() - known:
        listed = ", ".join(dict.fromkeys(known)) or "none"
        raise NpugenError(f"no operator here has the {kind} {name!r}; they have {listed}")


def _check_value(attr: Attribute, value: Any) -> None:
    def fits(item: Any) -> bool:
        if attr.type is AttrType.STRING:
            return type(item) is str and item in (attr.choices or [item])
        if type(item) is int and attr.type.dtype is not DType.BOOL:
            return abs(item) < 2**63
        return type(item) is {DType.BOOL: bool, DType.FLOAT64: float}.get(attr.type.dtype)

    items = value if isinstance(value, list) else [value]
    length = attr.length if isinstance(attr.length, int) else len(items)
    if attr.type.is_list != (items is value) or len(items) != length or not all(map(fits, items)):
        kind = f"{attr.type} of length {length}" if isinstance(attr.length, int) else attr.type
        kind = " or ".join(map(repr, attr.choices)) or kind
        raise NpugenError(f"the attribute {attr.name!r} has the type {kind}, and {value} does not")
