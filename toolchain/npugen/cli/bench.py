from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

import npugen
from npugen.cli import output
from npugen.cli.options import (
    AsJson,
    Attrs,
    OperatorNames,
    SpecPaths,
    Threads,
    call_settings,
    spec_paths,
)

if TYPE_CHECKING:
    from npugen.workflows.bench import Timing
    from npugen.workflows.timing import Bandwidth


def bench(
    specs: SpecPaths = None,
    names: OperatorNames = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option(
            "--size",
            metavar="NAME=N",
            help="Fix a size; `batch` is that of `...`. May be given several times.",
            show_default="grown to 1 MB, then to 128 MB",
        ),
    ] = None,
    attrs: Attrs = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Time every column, and show its GB/s beside the bandwidth of this machine's memory."""
    from npugen.workflows.bench import time_kernels
    from npugen.workflows.timing import measure_bandwidth
    from npugen.workflows.validate import validate_operators

    settings = call_settings(sizes, attrs)
    validation = validate_operators(spec_paths(specs), names or ())
    output.print_diagnostics(validation.diagnostics)
    npugen.set_num_threads(threads or npugen.get_num_threads())
    threads = npugen.get_num_threads()
    with output.progress("Compiling and timing") as progress:
        timings = time_kernels(validation.specs, settings, progress)
    memory = measure_bandwidth(threads)
    results = [_data(timing, memory) for timing in timings]
    if as_json:
        rates = {f"{kind}_gb_per_s": rate / 1e9 for kind, rate in vars(memory).items()}
        output.print_json({"ok": True, "threads": threads, "memory": rates, "results": results})
        return
    heading = ["operator", "column", "inputs", "moves", "time", "GB/s", "of memory's"]
    output.print_table([heading, *map(_cells, timings, results)])
    output.echo(
        f"On {output.counted(threads, 'thread')}, memory reads {memory.read / 1e9:.1f} GB/s and"
        f" copies {memory.copy / 1e9:.1f} GB/s. What fits in a cache can pass that."
    )


def _data(timing: Timing, memory: Bandwidth) -> dict[str, Any]:
    return {
        "op": timing.operator.name,
        "column": timing.column.number,
        "shapes": timing.shapes,
        "attrs": timing.attrs,
        "bytes": timing.bytes,
        "seconds": timing.seconds,
        "gb_per_s": timing.bytes / timing.seconds / 1e9,
        "limit_gb_per_s": memory.limit(timing.bytes_read, timing.bytes_written) / 1e9,
    }


def _cells(timing: Timing, data: dict[str, Any]) -> list[object]:
    entry, seconds = timing.column.signature.entry, timing.seconds
    return [
        data["op"],
        data["column"],
        ", ".join(f"{entry(name)} {list(shape)}" for name, shape in timing.shapes.items()),
        f"{timing.bytes / 1e6:.1f} MB",
        f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms",
        f"{data['gb_per_s']:.1f}",
        f"{data['gb_per_s'] / data['limit_gb_per_s']:.0%}",
    ]
