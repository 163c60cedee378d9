"""npugen, on plain NumPy arrays. Each call allocates its outputs."""

import functools
from dataclasses import replace
from pathlib import Path

import npugen
from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload
from npugen.build import build
from npugen.resources import OPS
from npugen.spec import Specs, load_specs

HERE = Path(__file__).parents[1]
BUILDS = HERE / "generated"


@functools.cache
def _specs() -> Specs:
    return load_specs([OPS, HERE / "specs"])


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    npugen.set_num_threads(threads)
    spec = _specs().operators[workload.operator]
    dtypes = [str(x.dtype) for x in inputs]
    column = next(c for c in spec.columns if [c.dtypes[name] for name in spec.inputs] == dtypes)
    # Only the column that is timed is built, so that a change to the compiler shows in seconds.
    alone = replace(spec, columns=(replace(column, number=1),))
    folder = BUILDS / f"{spec.name}-{column.number}"
    build(Specs({spec.name: alone}, _specs().reducers), folder)

    formats = [column.formats[name] for name in spec.inputs]
    arguments = [
        x if f == "ND" else npugen.Tensor(x, f) for x, f in zip(inputs, formats, strict=True)
    ]
    call = functools.partial(npugen.load(folder)[spec.name], *arguments, **workload.attrs)
    return Prepared(call, lambda y: y.data if isinstance(y, npugen.Tensor) else y)
