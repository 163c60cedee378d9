"""From operators to their binaries and their entries in the manifest."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from npugen import cache
from npugen.build import fingerprint
from npugen.build.compiler import Compiler
from npugen.build.cython import compile_kernel, translator
from npugen.build.entry import gradient_link, interface
from npugen.build.jobs import Jobs
from npugen.build.output import Output
from npugen.build.signature import describe
from npugen.ir import plan_binaries
from npugen.ir.program import Program
from npugen.runtime.manifest import Json, digest
from npugen.runtime.targets import Target
from npugen.spec import Operator, Report, Specs
from npugen.spec.diagnostics import error
from npugen.spec.source import Document


@dataclass(frozen=True)
class Kernel:
    """A binary still to be found or made. Its files go into `binary`, a part of the manifest.

    `origin` is a hash of all that its Cython depends on.
    """

    program: Program
    column: int
    target: Target
    source_name: str
    binary: Json
    origin: str

    def __str__(self) -> str:
        return f"{self.program.name} (column {self.column}, {self.target.name})"


def source_name(document: Document) -> str:
    """Only the file's name, so that a build does not depend on where the specs are."""
    return document.place.source.path.name if document.place.source else "a spec"


def _lowered(kernel: Kernel) -> bytes:
    """As JSON: its Cython, and whether the C compiler is to reorder instructions."""
    translator.start()
    from npugen.codegen.kernel import render_kernel
    from npugen.lower import lower

    lowered = lower(kernel.program, kernel.target)
    text = render_kernel(lowered, kernel.target, kernel.source_name)
    return json.dumps([text, lowered.interleave]).encode()


class KernelBuilder:
    def __init__(self, output: Output, targets: Sequence[Target]) -> None:
        self._output = output
        self._compilers = {t: Compiler.find(t.machine, t.flags) for t in targets}
        tools = fingerprint.of_kernel_tools()
        self._tools = {t: digest([tools, c.identity()]) for t, c in self._compilers.items()}
        self._generator = fingerprint.of_toolchain()
        self._toolchain = digest([self._generator, *self._tools.values()])

    def plan(self, operator: Operator, specs: Specs, report: Report) -> tuple[Json, list[Kernel]]:
        """The operator's entry, and the kernels that it waits for: none if nothing has changed."""
        for tensor in (tensor for tensor in operator.tensors.values() if tensor.dynamic):
            message = (
                f"`{tensor.name}` of `{operator.name}` is a tensor list, which no kernel takes"
            )
            help = "declare each tensor, or stack them along an axis"
            raise error("not-supported", message, tensor.place["dynamic"].key_span, help)
        spec, name = fingerprint.of_spec(operator, specs), source_name(operator.document)
        tuned = operator.tuned and operator.tuned.value
        link = gradient_link(operator, specs)
        # A caller may build some columns alone, under other numbers than the document gives them.
        columns = [f"{x.number} {x.dtypes} {x.formats}" for x in operator.columns]
        parts = [spec, name, columns, tuned, link, self._toolchain]
        hashes = {"digest": spec, "fingerprint": digest(parts)}
        previous = self._output.previous.get("operators", {}).get(operator.name, {})
        if previous.get("fingerprint") == hashes["fingerprint"] and self._output.holds(previous):
            return previous, []

        from npugen.lower.tuned import with_tuned

        plan = with_tuned(plan_binaries(operator, specs.reducers))
        report.add(*plan.warnings)
        # A tuner's candidates and an example's variants differ from the document that they share.
        formulas = operator.compute, operator.schedule, operator.tuned
        texts = [spec, name, columns, operator.name, *(text and text.value for text in formulas)]
        binaries: Json = {}
        kernels = []
        for number, program in plan.built.items():
            binary = binaries[str(number)] = {
                "signature": describe(operator, program),
                "sources": dict.fromkeys(target.name for target in self._compilers),
                "files": dict.fromkeys(target.name for target in self._compilers),
            }
            for target in self._compilers:
                origin = digest([texts, number, binary["signature"], target.name, self._generator])
                kernels.append(Kernel(program, number, target, name, binary, origin))
        return interface(operator, plan.binaries) | link | {"binaries": binaries} | hashes, kernels

    def make(
        self, kernel: Kernel, jobs: Jobs, done: Callable[[bool], None], has_spare_core: bool
    ) -> None:
        """Calls `done` once the binary is there, with whether it had to be compiled."""
        target, output, compiler = kernel.target, self._output, self._compilers[kernel.target]
        text, interleaves = json.loads(cache.remembered(kernel.origin, lambda: _lowered(kernel)))
        compiler = compiler.interleaving() if interleaves else compiler
        stem = f"kernels/{target.name}/{kernel.program.name}-{kernel.column}"
        key = digest([text, self._tools[target], compiler.flags])
        kernel.binary["sources"][target.name] = output.put(stem, key, ".pyx", text.encode())
        if found := output.find_binary(stem, key):
            kernel.binary["files"][target.name] = found
            done(False)
            return

        def work() -> bytes:
            folder = output.new_work_folder()
            return compile_kernel(compiler, text, folder, has_spare_core)

        def deliver(content: bytes) -> None:
            kernel.binary["files"][target.name] = output.put_binary(stem, key, content)
            done(True)

        jobs.add(key, str(kernel), work, deliver)
