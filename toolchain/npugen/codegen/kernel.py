"""A lowered kernel as Cython functions: the entry, one for each variant, and one for each task."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from npugen.codegen.expressions import Expressions, element_type, is_reserved, suffix, type_of
from npugen.codegen.rendering import render
from npugen.ir.arith.algebra import constant
from npugen.ir.arith.polynomial import sort_key
from npugen.ir.expr import BATCH_SIZE, FALSE, OUTER_SIZE, TRUE, Call, Expr, Kind, Presence, Var
from npugen.ir.program import Role
from npugen.loops.arguments import STORE_IS_NEW, AttrValue, Constancy, Extent
from npugen.loops.blocks import buffers_in, statements
from npugen.loops.layout import Stretch, Stride
from npugen.loops.names import Names
from npugen.loops.nest import (
    UNSIZED,
    Abandon,
    Allocate,
    Assign,
    Block,
    Buffer,
    Check,
    Do,
    If,
    Let,
    Loop,
    Multiply,
    Parallel,
    Prefetch,
    Run,
    Sort,
    Statement,
    Store,
    While,
)
from npugen.lower.kernel import ENTRY, Kernel
from npugen.runtime.dtypes import DType
from npugen.runtime.targets import Target
from npugen.vectorise.values import address

# Scratch up to this many bytes goes on the stack, where the C compiler can keep it in registers.
_STACK_BYTES = 1024


def render_kernel(kernel: Kernel, target: Target, source_name: str) -> str:
    module = _Module(kernel)
    for variant in module.kernel.variants:
        _Function(module, f"run_{variant.name}", f"For {variant.purpose}.").write(variant.plan.body)
    _Function(module, ENTRY, "Picks the variant for this call.").write(kernel.entry)
    _Function(module, "copy_inputs", "Closes the gaps in inputs first.").write(kernel.start)
    exact = next((x for x in kernel.variants if x.plan.redoes_folds), kernel.variants[-1])
    return render(
        "kernel.pyx.j2",
        operator=kernel.program.name,
        source=source_name,
        target=target.name,
        declarations=[text for _, text in sorted(module.declarations.items())],
        functions=module.functions,
        restart=exact.name if module.abandons else None,
        keeps=any(x.kept for variant in kernel.variants for x in buffers_in(variant.plan.body)),
        lent="".join(
            str(x.dtype.itemsize) if x.optional and x.mutable else "-"
            for x in kernel.program.arguments
        ),
        faults=[text.split("{}") for text in module.faults],
    )


@dataclass
class _Module:
    kernel: Kernel
    functions: list[_Function] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)
    abandons: bool = False
    multiplies: bool = False


class _Function:
    def __init__(
        self, module: _Module, name: str, purpose: str, parallel: Parallel | None = None
    ) -> None:
        self.module, self.name, self.purpose, self.parallel = module, name, purpose, parallel
        self.program = module.kernel.program
        self.names = Names(is_reserved)
        self.text = Expressions(self.names, self.program, module.declarations)
        self.variables: dict[str, str] = {}
        self.given: list[str] = []
        self.lines: list[str] = []
        self.tasks = 0

    @property
    def is_task(self) -> bool:
        return self.parallel is not None

    @property
    def returns(self) -> bool:
        return bool(self.lines) and self.lines[-1].startswith("return")

    @property
    def declared(self) -> list[str]:
        """The local variables, those of one type sharing a line."""
        groups: dict[str, list[str]] = {}
        for name, kind in self.variables.items():
            groups.setdefault(kind if "*" not in kind else f"{kind}{name}", []).append(name)
        return [
            kind if "*" in kind else f"{kind} {', '.join(names[at : at + 8])}"
            for kind, names in groups.items()
            for at in range(0, len(names), 8)
        ]

    def write(self, body: Block) -> None:
        outside = _free(body)
        sources = dict(self._task_sources(outside)) if self.parallel else {}
        for var in sorted(outside, key=lambda var: (var.kind is not Kind.POINTER, sort_key(var))):
            source = sources.get(var) or self._source(var)
            kind = type_of(var) if isinstance(var, Buffer) else f"{type_of(var)} "
            line = f"{kind}{self.names(var)} = {source}"
            self.given += [line] if line not in self.given else []
        self.lines = list(self._block(body))
        self.module.functions.append(self)

    def _task_sources(self, outside: list[Var]) -> Iterator[tuple[Var, str]]:
        assert self.parallel is not None
        for at, (begin, end) in enumerate(
            zip(self.parallel.begins, self.parallel.ends, strict=True)
        ):
            yield from ((begin, f"begin[{at}]"), (end, f"end[{at}]"))
        for at, var in enumerate(_captured(self.parallel)):
            cast = f"<{type_of(var)}>" if isinstance(var, Buffer) else ""
            yield var, f"{cast}shared[{at}].{_slot(var)}"

    def _source(self, var: Var) -> str:
        """Where the kernel's arguments hold `var`."""
        attrs = [attr if isinstance(attr, str) else attr.name for attr in self.program.attrs]
        tensors = [tensor.name for tensor in self.program.arguments]
        match var:
            case Buffer(role=Role.LIST_ATTR):
                return f"<{type_of(var)}>call.attrs[{attrs.index(var.name)}].values"
            case Buffer():
                return f"<{type_of(var)}>{self.text.tensor(var.name)}.data"
            case Stretch():
                return f"npg_stride(&{self.text.tensor(var.tensor)}, {var.axis}) != 0"
            case Stride():
                return f"npg_stride(&{self.text.tensor(var.tensor)}, {var.axis})"
            case Extent():
                return f"npg_size(&{self.text.tensor(var.tensor)}, {var.axis})"
            case Presence(tensor=name, in_place=in_place):
                at = len(self.program.symbols) + tensors.index(name)
                return f"call.symbols[{at}] >= {'NPG_IN_PLACE' if in_place else 'NPG_GIVEN'}"
            case Constancy(tensor=name):
                return f"npg_is_constant(call, {tensors.index(name)})"
            case _ if var is STORE_IS_NEW:
                return "npg_store_is_new(call)"
            case AttrValue():
                pointer = "f64 *" if var.dtype.is_float else "i64 *"
                value = f"(<{pointer}>call.attrs[{attrs.index(var.attr)}].values)[{var.position}]"
                return f"{value} != 0" if var.dtype is DType.BOOL else value
        if var in (BATCH_SIZE, OUTER_SIZE):
            batched = next(x for x in self.program.arguments if x.shape[:1] == (OUTER_SIZE,))
            function = "npg_size" if var is BATCH_SIZE else "npg_outer_size"
            return f"{function}(&{self.text.tensor(batched.name)}, {1 - len(batched.stored_axes)})"
        return f"call.symbols[{self.program.symbols.index(var)}]"

    def _block(self, block: Block) -> Iterator[str]:
        for statement in block:
            yield from self._statement(statement)

    def _indented(self, head: str, block: Block) -> Iterator[str]:
        yield head
        yield from (f"    {line}" for line in list(self._block(block)) or ["pass"])

    def _local(self, var: Var) -> str:
        self.variables.setdefault(self.names(var), type_of(var))
        return self.names(var)

    def _statement(self, statement: Statement) -> Iterator[str]:
        text = self.text
        match statement:
            case Let(var=var, value=value):
                yield f"{self._local(var)} = {text(value)}"
            case Assign(vars=targets, values=values):
                yield f"{', '.join(map(text, targets))} = {', '.join(map(text, values))}"
            case Store(buffer=buffer, subscripts=(offset,), value=value):
                if buffer.dtype.itemsize >= 4:
                    yield f"{text(buffer)}[{text(offset)}] = {text(value)}"
                else:
                    yield text.function(
                        f"store_{suffix(buffer.dtype)}", "void", address(buffer, offset), value
                    )
            case Prefetch(buffer=buffer, offset=offset):
                yield f"npg_fetch_far({text(buffer)}, {buffer.dtype.itemsize} * ({text(offset)}))"
            case Do(effect=Call() as effect):
                yield text.call(effect, "void")
            case Loop(var=var, start=start, stop=stop, step=step):
                limits = f"{text(start)}, {text(stop)}" + (f", {step}" if step != 1 else "")
                with self.names.counter(var):
                    yield from self._indented(
                        f"for {self._local(var)} in range({limits}):", statement.body
                    )
            case While(condition=condition, body=body):
                yield from self._indented(f"while {text(condition)}:", body)
            case If(condition=condition, body=body) if condition is TRUE:
                yield from self._block(body)
            case If(condition=condition, body=body):
                test = f"npg_rarely({text(condition)})" if statement.is_rare else text(condition)
                yield from self._indented(f"if {test}:", body)
            case Abandon(condition=condition):
                self.module.abandons = True
                yield from (f"if not ({text(condition)}):", "    return NPG_FAULT_NAN")
            case Check(condition=condition, message=message):
                fault = self.module.faults.setdefault(message, len(self.module.faults) + 1)
                blamed = (
                    statement.value and f"npg_blame_value(call, {fault}, {text(statement.value)})"
                )
                head = [] if condition is FALSE else [f"if not ({text(condition)}):"]
                yield from (*head, f"{'    ' * len(head)}return {blamed or fault}")
            case Sort(order=order, values=values, count=count, low=low, high=high):
                args = order, values, count, low, high, TRUE if statement.reverse else FALSE
                yield text.function(f"npg_rank_{suffix(values.dtype)}", "void", *args)
            case Multiply():
                self.module.multiplies = True
                yield from (f"if not {text.product(statement)}:", "    return NPG_FAULT_NO_MEMORY")
            case Allocate():
                yield from self._allocate(statement)
            case Parallel():
                yield from self._parallel(statement)
            case Run(name=name, cycles=Expr() as cycles):
                inputs = self.program.with_role(Role.INPUT)
                sizes = "".join(
                    "-" if x.name in statement.spared else str(x.dtype.itemsize) for x in inputs
                )
                tensors = f'b"{sizes}", {len(self.program.arguments)}, {text(cycles)}'
                yield f"return npg_run_dense(frame, {name}, {tensors}, {self.module.multiplies})"
            case Run(name=name):
                yield f"return run_{name}(frame)"
            case _:
                raise AssertionError(f"{statement} was not lowered")

    def _allocate(self, allocate: Allocate) -> Iterator[str]:
        buffer, sizes = allocate.buffer, [constant(size) for size in allocate.shape]
        count = math.prod(size for size in sizes if size is not None)
        grows = UNSIZED in buffer.shape
        is_fixed = None not in sizes and not (grows or buffer.kept)
        if is_fixed and 0 < count * buffer.dtype.itemsize <= _STACK_BYTES:
            self.variables[self.names(buffer)] = f"{element_type(buffer.dtype)}[{count}]"
            return
        # In floating point, a size that is too large fails to be allocated and does not wrap.
        factors = (self.text.operand(n) for n in allocate.shape if constant(n) is None)
        size = " * ".join([f"{count * buffer.dtype.itemsize}.0", *factors])
        name, kind = self.names(buffer), type_of(buffer)
        if grows:
            self.given += {f"{kind}{name} = NULL"}.difference(self.given)
            yield f"{name} = <{kind}>npg_grow(frame, {name}, {size})"
        elif buffer.kept:
            yield f"{self._local(buffer)} = <{kind}>npg_kept(call, {size})"
        else:
            yield f"{self._local(buffer)} = <{kind}>npg_reserve(frame, {size})"
        yield from (f"if {self.names(buffer)} == NULL:", "    return NPG_FAULT_NO_MEMORY")

    def _parallel(self, parallel: Parallel) -> Iterator[str]:
        self.tasks += 1
        name = f"task_{self.name.partition('_')[2]}_{self.tasks}"
        _Function(self.module, name, f"One thread's share of {self.name}.", parallel).write(
            parallel.body
        )
        captured, rank = _captured(parallel), len(parallel.extents)
        boxes, slots = f"axes_{self.tasks}_", f"slots_{self.tasks}_"
        self.variables |= {boxes: f"npg_axis[{rank}]", "fault": "i32"}
        self.variables |= {slots: f"npg_slot[{len(captured)}]"} if captured else {}
        for at, (extent, grain) in enumerate(zip(parallel.extents, parallel.grains, strict=True)):
            yield f"{boxes}[{at}] = npg_cut({self.text(extent)}, {grain})"
        for at, var in enumerate(captured):
            yield f"{slots}[{at}].{_slot(var)} = {self.text(var)}"
        shared, cycles = slots if captured else "NULL", self.text(parallel.cycles)
        yield f"fault = npg_share(call, {name}, {shared}, {boxes}, {rank}, {cycles})"
        yield from ("if fault:", "    return fault")


def _free(block: Block) -> list[Var]:
    """What the block uses and does not define."""
    used: set[Expr] = set().union(*(statement.mentions for statement in block))
    for statement in statements(block):
        if isinstance(statement, Let | Loop | Allocate):
            used -= set(statement.targets)
        elif isinstance(statement, Parallel):
            used -= {*statement.begins, *statement.ends}
    return sorted((var for var in used if isinstance(var, Var)), key=sort_key)


def _captured(parallel: Parallel) -> list[Var]:
    def is_argument(var: Var) -> bool:
        if isinstance(var, Buffer):
            return var.role is not Role.LOCAL
        return (
            var.kind in (Kind.SIZE, Kind.ATTR, Kind.SMALL)
            or var in parallel.exprs[: 2 * len(parallel.ends)]
        )

    return [var for var in _free(parallel.body) if not is_argument(var)]


def _slot(var: Var) -> str:
    return "pointer" if isinstance(var, Buffer) else f"as_{suffix(var.dtype)}"
