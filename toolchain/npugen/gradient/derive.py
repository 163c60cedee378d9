"""From an operator to the spec of its gradient."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npugen.gradient.blocks import Block, How, assignments, without
from npugen.gradient.expressions import Expressions
from npugen.gradient.normal import normalised
from npugen.gradient.reverse import Reversal
from npugen.gradient.shifts import stabilisers
from npugen.gradient.statements import WrittenFormula
from npugen.gradient.terms import REAL, smooth_reads
from npugen.gradient.tidy import tidied
from npugen.gradient.workspace import Workspace, no_gradient, unused
from npugen.ir import compile_program
from npugen.ir.extents import UNKNOWN
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.spec import Column, Operator, ReducerSpec, TensorSpec, to_data
from npugen.spec.model import Signature
from npugen.spec.yaml_writer import Inline, Row, dump

_CAST = re.compile(rf"\b({'|'.join(DType)})\b|[()]")
_COPIED_KEYS = (
    "optional",
    "default",
    "broadcast",
    "scalar",
    "scalar_list",
    "value_depend",
    "sample",
)


@dataclass(frozen=True)
class _Derived:
    compute: str
    locals: Mapping[str, Any]
    requires: tuple[str, ...]
    saved: tuple[str, ...]


class Derivation:
    """The gradients of `inputs` from those of `outputs`, in these `columns` of the operator."""

    def __init__(
        self,
        operator: Operator,
        reducers: Mapping[str, ReducerSpec],
        inputs: Sequence[str],
        outputs: Sequence[str],
        columns: Sequence[Column],
    ) -> None:
        self.operator, self.reducers, self.columns = operator, reducers, columns
        self.inputs, self.outputs = inputs, outputs
        self.names = {*operator.tensors, *operator.attrs}
        self.gradients: dict[str, str] = {}
        for name in (*outputs, *inputs):
            self.gradients[name] = unused(f"grad_{name[:100]}", self.names)
            self.names.add(self.gradients[name])

    def spec(self, name: str) -> str:
        """Columns that differ only in their floats and formats have one formula."""
        plain = dict.fromkeys(self.operator.tensors, Format.ND)
        kinds = dict.fromkeys(Signature(x.in_float64().dtypes, plain) for x in self.columns)
        found = [self._derived(Column(1, x, x)) for x in kinds]
        if len({_CAST.sub("", x.compute) for x in found}) > 1:
            message = "the integers of its columns need different formulas for the gradient"
            raise no_gradient(message, self.operator.place["grad"].span, "cast them to one type")
        return dump(self._document(name, max(found, key=lambda x: len(x.compute))))

    def _derived(self, column: Column) -> _Derived:
        program = compile_program(self.operator, column, self.reducers, keeps_functions=True)
        start, block = normalised(self.operator, program, self.names)
        active, sparse = self._active(block), set(self.outputs if len(self.outputs) > 1 else ())
        while True:
            space = start.copy()
            reversal = Reversal(space, {x: self._gradient(space, x) for x in active}, sparse)
            forward, backward = reversal.sweeps(block)
            if sparse.isdisjoint(reversal.taken_for_dense):
                break
        seeds = [
            space.copied(self.gradients[x], reversal.gradients[x])
            for x in self.outputs
            if x in active
        ]
        results = [self.gradients[name] for name in self.inputs]
        savable = list(self._savable(block))
        whole = (*forward, *seeds, *map(space.zeros, results), *backward)
        block = tidied(space, without(whole, lambda x: x.tensor in savable), results)
        for tape in (x.tensor for x in assignments(block) if x.tensor in reversal.served):
            if any(UNKNOWN in size.free for size in space.tensors[tape].shape):
                message = "nothing says how many turns its loop can take, so they cannot be kept"
                raise no_gradient(message, reversal.served[tape].span, "clip the range to a size")
        formula = WrittenFormula(space, block, program.words, results)
        requires = (Expressions(space, {}, ()).text(x, {}) for x in dict.fromkeys(space.requires))
        saved = (name for name in savable if any(name in x.reads for x in block))
        return _Derived(formula.text, formula.locals, tuple(requires), tuple(saved))

    def _active(self, block: Block) -> list[str]:
        """The tensors that lie on a smooth way from an input to an output."""
        flows = [(x.tensor, smooth_reads(x.value)) for x in assignments(block)]
        constant = stabilisers(block, self.outputs)
        varied, useful, size = set(self.inputs), set(self.outputs), 0
        while size < (size := len(varied) + len(useful)):
            for name, sources in (x for x in flows if x[0] not in constant):
                varied.update([name] * bool(sources & varied))
                useful.update(sources if name in useful else ())
        idle = [name for name in self.inputs if name not in useful]
        is_listed = self.operator.grad and self.operator.grad.inputs
        if idle and (is_listed or len(idle) == len(self.inputs)):
            message = f"no float output has a gradient with respect to `{idle[0]}`"
            help = "integers, comparisons and rounding pass none on; leave it out of `grad`"
            raise no_gradient(message, self.operator.place["grad"].span, help)
        return [x for x in dict.fromkeys((*self.inputs, *dict(flows))) if x in varied & useful]

    def _gradient(self, space: Workspace, name: str) -> str:
        """Also declares the gradients that are arguments."""
        for given, own in self.gradients.items():
            space.tensors[own] = replace(space.tensors[given], name=own)
        if name in self.inputs:
            return self.gradients[name]
        stem = f"whole_grad_{name}" if name in self.outputs else f"grad_{name}"
        return space.local(stem, REAL, space.tensors[name].shape)

    def _savable(self, block: Block) -> Iterator[str]:
        """The outputs that hold, unrounded, the one value that each element ever had."""
        updated = {x.tensor for x in assignments(block) if x.how not in (How.DEFINE, How.FILL)}
        for name, spec in self.operator.outputs.items():
            dtypes = (column.dtypes[name] for column in self.columns)
            if not (spec.optional or name in updated) and all(x is x.wide for x in dtypes):
                yield name

    def _document(self, name: str, derived: _Derived) -> dict[str, Any]:
        operator, data = self.operator, to_data(self.operator)
        requires = [*(x.value for x in operator.requires), *derived.requires]
        inputs: dict[str, Inline] = {}
        for own, spec in operator.inputs.items():
            keys = {key: x for key, x in data["inputs"][own].items() if key in _COPIED_KEYS}
            shape = {"shape": _shape(spec)} if "shape" in data["inputs"][own] else {}
            inputs[own] = Inline(shape | self._table(own, inputs) | keys)
        sizes: dict[str, str] = {}
        optional = {"optional": True} if len(self.outputs) > 1 else {}
        taken = [(self.gradients[x], x, optional) for x in self.outputs]
        for own, output, keys in (*taken, *((x, x, {}) for x in derived.saved)):
            bound = [self._bound(x, sizes) for x in _shape(operator.outputs[output])]
            # Only an input that is always given can bind a size.
            keys = {} if any(x in sizes.values() for x in bound) else keys
            inputs[own] = Inline({"shape": bound} | self._table(output, inputs) | keys)
        requires += (f"{symbol} == {size}" for size, symbol in sizes.items())
        optional = {"optional": True} if len(self.inputs) > 1 else {}
        outputs = {
            self.gradients[x]: Inline(
                {"shape": _shape(operator.inputs[x])} | self._table(x, operator.inputs) | optional
            )
            for x in self.inputs
        }
        attrs = {
            own: Inline({key: x for key, x in entry.items() if key not in ("doc", "origin")})
            for own, entry in data.get("attrs", {}).items()
        }
        document = {
            "op": name,
            "doc": f"The gradient of `{operator.name}`.",
            "inputs": inputs,
            "outputs": outputs,
            "attrs": attrs,
            "locals": {own: Inline(shape=shape) for own, shape in derived.locals.items()},
            "requires": Row(requires),
            "compute": derived.compute,
        }
        return {key: value for key, value in document.items() if value}

    def _bound(self, size: str | int, sizes: dict[str, str]) -> str | int:
        """No input's shape may read a tensor, so such a size gets a symbol and a requirement."""
        if self.operator.inputs.keys().isdisjoint(re.findall(r"\w+", str(size))):
            return size
        words = re.findall(r"\w+", str(to_data(self.operator)))
        return sizes.setdefault(str(size), unused("Size", (*words, *sizes.values())))

    def _table(self, name: str, earlier: Collection[str]) -> dict[str, Any]:
        """A tensor's dtype and format, as those of an earlier input where they are the same."""
        found: dict[str, Any] = {}
        for kind in ("dtype", "format"):

            def row(tensor: str, kind: str = kind) -> list[str]:
                return [str(column.signature.of(kind, tensor)) for column in self.columns]

            twins = [x for x in earlier if x in self.operator.inputs and row(x) == row(name)]
            if set(row(name)) != {Format.ND}:
                is_one = len(set(row(name))) == 1
                found[kind] = twins[0] if twins else row(name)[0] if is_one else row(name)
        return found


def _shape(spec: TensorSpec) -> list[str | int]:
    sizes = (int(x.value) if x.value.isdecimal() else x.value for x in spec.shape or ())
    return [*["..."] * spec.batched, *sizes]
