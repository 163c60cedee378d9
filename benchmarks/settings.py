"""A case as `bench` and `tune` would be told of it."""

import npugen
from benchmarks.builds import Build, specs
from benchmarks.workloads import WORKLOADS
from npugen.ir.expr import BATCH_SIZE
from npugen.ir.grid import Precision
from npugen.ir.reference import Evaluation
from npugen.runtime.tensor import from_format
from npugen.workflows.samples import Sampler
from npugen.workflows.settings import BATCH, Settings, shaping_names


def sampled(case: str) -> tuple[Sampler, Settings]:
    """The case's column, with the sizes and attributes that it has in the cache."""
    workload = WORKLOADS[case]
    inputs = workload.draw("cache")
    spec = Build(workload, inputs).spec
    sampler = Sampler(spec, spec.columns[0], specs().reducers)
    call, attrs = Evaluation(sampler.program, Precision()), spec.attr_defaults | {**workload.attrs}
    logical = (
        from_format(npugen.Tensor(x, spec.columns[0].formats[name]))
        for name, x in zip(spec.inputs, inputs, strict=True)
    )
    call.bind(dict(zip(spec.inputs, logical, strict=True)), attrs)
    known = {BATCH if x is BATCH_SIZE else x.name: n for x, n in call.variables.items()}
    sizes = {name: int(known[name]) for name in shaping_names(sampler)}
    return sampler, Settings(sizes, attrs)
