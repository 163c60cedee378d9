"""The cost of one call on 8 elements, beside `numpy.add`. Run `python -m benchmarks.dispatch`."""

import statistics
import timeit
from pathlib import Path

import numpy as np

import npugen
from npugen.build import build
from npugen.spec import specs_from_text

ROUNDS, CALLS = 41, 5000
FOLDER = Path(__file__).with_name("generated")

# The timed call takes one of the last columns. The formats of a dtype share its binary.
TABLES = {
    5: ("int8, int32, int64, float64, float32", "", ""),
    512: (
        "uint8, uint16, int8, int16, int32, int64, float64, float32",
        ", format_list: [NC, NCHW, NHWC, ND], format_for_bin_query: [ND, ND, ND, ND]",
        ", format_list: [ND, NC, NCHW, NHWC], format_for_bin_query: [ND, ND, ND, ND]",
    ),
}
SPEC = """
op: add
inputs:
  a: {{shape: [...], dtype: [{0}]{1}}}
  b: {{shape: [...], dtype: a{1}}}
outputs:
  c: {{shape: [...], dtype: a{2}}}
compute: c[...] = a[...] + b[...]
"""


def main() -> None:
    x = np.arange(8, dtype=np.float32)
    adders = {"numpy.add": np.add}
    for columns, table in TABLES.items():
        specs = specs_from_text(SPEC.format(*table))
        assert len(specs.operators["add"].columns) == columns
        folder = build(specs, FOLDER / f"dispatch-{columns}").folder
        add = adders[f"npugen, {columns} columns"] = npugen.load(folder).add
        assert np.array_equal(add(x, x), x + x)

    timers = [timeit.Timer("add(x, x)", globals={"add": add, "x": x}) for add in adders.values()]
    rounds = [[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(ROUNDS)]
    print("| A call on 8 elements | ns | Against numpy.add |\n|---|---|---|")
    for k, name in enumerate(adders):
        seconds = statistics.median(each[k] for each in rounds)
        ratio = statistics.median(each[k] / each[0] for each in rounds)
        print(f"| {name} | {seconds * 1e9:.0f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
