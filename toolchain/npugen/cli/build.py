import atexit
import contextlib
import functools
import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from npugen.cli import output
from npugen.cli.options import (
    AsJson,
    Hosts,
    NoGrad,
    SpecPaths,
    host_names,
    spec_paths,
    target_names,
    target_option,
)

_POLL_SECONDS = 0.2


def build(
    specs: SpecPaths = None,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the build goes.")
    ] = Path("generated"),
    targets: Annotated[list[str] | None, target_option("this machine's")] = None,
    hosts: Hosts = None,
    no_grad: NoGrad = False,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, help="Compilers at once.", show_default="the cores"),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Build again on every change.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compile the specs that have changed, and write the manifest."""
    # Lowering makes many objects and few cycles, and a last collection only delays the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    paths, chosen = spec_paths(specs), (target_names(targets), host_names(hosts))
    build_once = functools.partial(_build, paths, folder, *chosen, not no_grad, jobs, as_json)
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(paths, build_once, as_json)
    else:
        build_once()


def _build(
    paths: list[Path],
    folder: Path,
    targets: list[str],
    hosts: list[str],
    gradients: bool,
    jobs: int | None,
    as_json: bool,
) -> None:
    from npugen.spec import Report, read_specs
    from npugen.workflows.building import build_specs

    start = time.perf_counter()
    with output.progress("Compiling") as progress:
        specs = read_specs(paths, report := Report())
        done = build_specs(
            specs,
            report,
            folder,
            targets=targets,
            hosts=hosts,
            gradients=gradients,
            jobs=jobs,
            progress=progress,
        )
    if as_json:
        contents = {
            part: list(done.manifest[part]) for part in ("targets", "operators", "passes", "hosts")
        }
        counts = {"binaries": done.binaries, "compiled": done.compiled}
        diagnostics = list(map(output.diagnostic_data, done.warnings))
        output.print_json({"ok": True, **contents, **counts, "diagnostics": diagnostics})
        return
    output.print_diagnostics(done.warnings)
    derived = len(done.manifest["operators"]) - len(specs.operators)
    parts = [
        output.counted(len(specs.operators), "operator"),
        *[output.counted(derived, "gradient")] * bool(derived),
        f"{output.counted(done.binaries, 'binary', 'binaries')} ({done.compiled} compiled)",
        *[output.counted(len(specs.fusions), "fusion")] * bool(specs.fusions),
    ]
    output.echo(
        f"Built {output.printable(str(folder))} for"
        f" {', '.join([*done.manifest['targets'], *done.manifest['hosts']])}:"
        f" {', '.join(parts)}, in {time.perf_counter() - start:.1f} s"
    )


def _watch(paths: list[Path], build_once: Callable[[], None], as_json: bool) -> None:
    seen = None
    while True:
        if seen != (seen := _stamps(paths)):
            try:
                build_once()
            except output.input_faults() as fault:
                output.print_fault(fault, as_json=as_json)
            output.echo("Watching for changes; Ctrl-C ends it.", err=True)
        time.sleep(_POLL_SECONDS)


def _stamps(paths: list[Path]) -> dict[Path, tuple[int, int, int]]:
    from npugen.spec import Report
    from npugen.spec.load import spec_files

    stamps = {}
    for path in spec_files(paths, Report()):
        with contextlib.suppress(OSError):
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return stamps
