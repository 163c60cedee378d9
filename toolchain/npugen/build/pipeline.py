"""The steps of a build."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import npugen
from npugen import cache
from npugen.build.errors import BuildError
from npugen.build.hosts import aliases, build_hosts, chosen_hosts
from npugen.build.jobs import Jobs
from npugen.build.kernels import Kernel, KernelBuilder, source_name
from npugen.build.output import Output, open_output
from npugen.gradient.link import with_gradients
from npugen.ir import memo
from npugen.runtime import _native
from npugen.runtime.cpu import usable_targets
from npugen.runtime.manifest import Json, digest, sealed
from npugen.runtime.targets import TARGETS, Target
from npugen.spec import Diagnostic, Report, Specs, to_data


@dataclass
class Summary:
    """What a build holds, and how many of its binaries were compiled for it."""

    folder: Path
    manifest: Json = field(default_factory=dict, repr=False)
    compiled: int = 0
    warnings: tuple[Diagnostic, ...] = ()

    @property
    def binaries(self) -> int:
        each = sum(len(entry["binaries"]) for entry in self.manifest["operators"].values())
        return each * len(self.manifest["targets"])


def build(
    specs: Specs,
    output: str | os.PathLike[str] = "generated",
    *,
    targets: Iterable[str] = (),
    hosts: Iterable[str] = (),
    gradients: bool = True,
    jobs: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """Make `output` the build of `specs`, by default for this machine and on all its cores.

    Raises `SpecError` or `BuildError`, and then leaves the folder's last build as it was.
    """
    chosen, report = chosen_targets(targets), Report()
    host_names = chosen_hosts(hosts, chosen)
    written, specs = specs, with_gradients(specs, report) if gradients else specs
    summary, room = Summary(Path(output)), cache.limit()
    jobs = jobs or _native.usable_cores()
    with open_output(summary.folder, host_names) as folder, Jobs(jobs) as queue:
        builder = KernelBuilder(folder, chosen)
        entries: Json = {}
        kernels: list[Kernel] = []
        for name, operator in specs.operators.items():
            warnings = report if name in written.operators else Report()
            with report.catching():
                entries[name], waiting = builder.plan(operator, specs, warnings)
                kernels += waiting
        report.raise_errors()
        passes = _write_passes(specs, folder)

        finished: list[bool] = []

        def count(was_compiled: bool) -> None:
            finished.append(was_compiled)
            progress(len(finished), len(kernels))

        for _, of_operator in groupby(kernels, lambda kernel: kernel.program.name):
            for kernel in of_operator:
                builder.make(kernel, queue, count, has_spare_core=2 * len(kernels) <= jobs)
            memo.forget()
        queue.finish()
        libraries = build_hosts(host_names, entries, chosen, folder, queue)
        queue.finish()

        summary.manifest = sealed(
            {
                "npugen": npugen.__version__,
                "targets": [target.name for target in chosen],
                "operators": entries,
                "reducers": {name: to_data(spec) for name, spec in specs.reducers.items()},
                "passes": passes,
                "hosts": libraries,
            }
        )
        folder.publish(summary.manifest, aliases(libraries))
    summary.compiled, summary.warnings = sum(finished), report.diagnostics
    if kernels:
        cache.trim(room)
    return summary


def chosen_targets(names: Iterable[str]) -> list[Target]:
    wanted = list(names) or usable_targets()[:1]
    if not wanted:
        raise BuildError(f"this CPU runs none of the targets; name one of {', '.join(TARGETS)}")
    for name in wanted:
        if name not in TARGETS:
            raise BuildError(f"there is no target {name!r}; there are {', '.join(TARGETS)}")
    return [target for name, target in TARGETS.items() if name in wanted]


def _write_passes(specs: Specs, output: Output) -> Json:
    if not specs.fusions:
        return {}
    from npugen.codegen.fusion import render_fusion

    passes = {}
    for name, fusion in specs.fusions.items():
        text = render_fusion(fusion, source_name(fusion.document))
        passes[name] = output.put(f"passes/{name}", digest(text), ".py", text.encode())
    return passes
