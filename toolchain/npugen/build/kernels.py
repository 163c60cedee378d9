"""From operators to their binaries and their entries in the manifest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
from npugen.spec.source import Document


@dataclass(frozen=True)
class Kernel:
    """A binary still to be found or made. Its files go into `binary`, a part of the manifest."""

    program: Program
    column: int
    target: Target
    source_name: str
    binary: Json

    def __str__(self) -> str:
        return f"{self.program.name} (column {self.column}, {self.target.name})"


def source_name(document: Document) -> str:
    """Only the file's name, so that a build does not depend on where the specs are."""
    return document.place.source.path.name if document.place.source else "a spec"


class KernelBuilder:
    def __init__(self, output: Output, targets: Sequence[Target]) -> None:
        self._output = output
        self._compilers = {t: Compiler.find(t.machine, t.flags) for t in targets}
        tools = fingerprint.of_kernel_tools()
        self._tools = {t: digest([tools, c.identity()]) for t, c in self._compilers.items()}
        self._toolchain = digest([fingerprint.of_toolchain(), *self._tools.values()])

    def plan(self, operator: Operator, specs: Specs, report: Report) -> tuple[Json, list[Kernel]]:
        """The operator's entry, and the kernels that it waits for: none if nothing has changed."""
        spec, name = fingerprint.of_spec(operator, specs), source_name(operator.document)
        tuned = operator.tuned and operator.tuned.value
        link = gradient_link(operator, specs)
        hashes = {"digest": spec, "fingerprint": digest([spec, name, tuned, link, self._toolchain])}
        previous = self._output.previous.get("operators", {}).get(operator.name, {})
        if previous.get("fingerprint") == hashes["fingerprint"] and self._output.holds(previous):
            return previous, []

        translator.start()
        from npugen.lower.tuned import with_tuned

        plan = with_tuned(plan_binaries(operator, specs.reducers))
        report.add(*plan.warnings)
        binaries: Json = {}
        kernels = []
        for number, program in plan.built.items():
            binary = binaries[str(number)] = {
                "signature": describe(operator, program),
                "sources": dict.fromkeys(target.name for target in self._compilers),
                "files": dict.fromkeys(target.name for target in self._compilers),
            }
            kernels += [Kernel(program, number, t, name, binary) for t in self._compilers]
        return interface(operator, plan.binaries) | link | {"binaries": binaries} | hashes, kernels

    def make(
        self, kernel: Kernel, jobs: Jobs, done: Callable[[bool], None], has_spare_core: bool
    ) -> None:
        """Calls `done` once the binary is there, with whether it had to be compiled."""
        from npugen.codegen.kernel import render_kernel
        from npugen.lower import lower

        target, output = kernel.target, self._output
        lowered, compiler = lower(kernel.program, target), self._compilers[target]
        text = render_kernel(lowered, target, kernel.source_name)
        compiler = compiler.interleaving() if lowered.interleave else compiler
        stem = f"kernels/{target.name}/{kernel.program.name}-{kernel.column}"
        key = digest([text, self._tools[target], compiler.flags])
        kernel.binary["sources"][target.name] = output.put(stem, key, ".pyx", text.encode())
        if found := output.find(stem, key, ".so"):
            kernel.binary["files"][target.name] = found
            done(False)
            return

        def work() -> bytes:
            folder = output.new_work_folder()
            return compile_kernel(compiler, text, folder, has_spare_core)

        def deliver(content: bytes) -> None:
            kernel.binary["files"][target.name] = output.put(stem, key, ".so", content)
            done(True)

        jobs.add(key, str(kernel), work, deliver)
