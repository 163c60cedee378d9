"""npugen, on plain NumPy arrays. Each call allocates its outputs."""

import npugen
from benchmarks.builds import Build, to_numpy
from benchmarks.peers import Prepared
from benchmarks.workloads import Array, Workload


def prepare(workload: Workload, inputs: list[Array], threads: int) -> Prepared:
    npugen.set_num_threads(threads)
    return Prepared(Build(workload, inputs).make().bind(inputs), to_numpy)
