"""Specs past the limits are refused at once, in little memory."""

import json

import pytest
from formulas import program, spec_text
from support import run_python

from npugen.ir import evaluate
from npugen.runtime.dtypes import DType
from npugen.spec import limits

X, Y = {"x": "float32 N"}, {"y": "float32 N"}
MAXIMUM = "max(x[k] for k in N)"
EVERY_DTYPE = {"shape": ["N"], "dtype_list": list(DType)}


def bomb(item):
    return "a0: &a0 {k: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {item(n)}\n" for n in range(40))


TOO_MUCH = {
    "large.yaml": "#" * (limits.FILE_BYTES + 1),
    "aliases.yaml": bomb(lambda n: f"[{f'*a{n}, ' * 9}]"),
    "merges.yaml": bomb(lambda n: f"{{<<: [{f'*a{n}, ' * 9}]}}"),
    "chained-aliases.yaml": bomb(lambda n: f"[*a{n}]"),
    "long-strings.yaml": f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 1000}]",
    "nested.yaml": "[" * 10**6,
    "nested.toml": "a = " + "[" * 10**6,
    "dotted.toml": "a." * 10**6 + "a = 1",
    "integer.toml": "op = 0x" + "f" * 5000,
    "rank.yaml": spec_text("y[i] = 0", {"x": "float32 " + "N, " * limits.RANK + "N"}, Y),
    "columns.yaml": spec_text("y[i] = 0", {f"x{n}": EVERY_DTYPE for n in range(20)}, Y),
    "wide-and-long.yaml": spec_text("#" * 5000, {f"x{n}": EVERY_DTYPE for n in range(3)}, Y),
    "long.yaml": spec_text("y[i] = " + "1 + " * 10**5 + "1", X, Y),
    "deep-sum.yaml": spec_text("y[i] = " + "1 + " * 10**4 + "1", X, Y),
    "deep-signs.yaml": spec_text("y[i] = " + "-" * 10**5 + "1", X, Y),
    "deep-chain.yaml": spec_text("y[i] = max(" + "x[i], i, " * 3000 + ")", X, Y),
    "deep-axis.yaml": spec_text("y[i] = max(1 for k in max(" + "N, " * 3000 + "))", X, Y),
    "deep-guard.yaml": spec_text("y[i] = " + "N or " * 3000 + MAXIMUM, X, Y),
    "many-guards.yaml": spec_text("y[i] = " + f"({'N and ' * 90}N) and " * 20 + MAXIMUM, X, Y),
    "powers.yaml": spec_text("y[i] = " + "(" * 40 + "x[i]" + " ** 4)" * 40, X, Y),
    "sizes.yaml": spec_text("y[i] = 0", X, {"y": "float32 " + "(" * 40 + "N" + " ** 4)" * 40}),
    "stages.yaml": spec_text("".join(f"t{n} = 1\n" for n in range(3000)), X, Y),
    "indices.yaml": spec_text("y[i] = sum(1" + " for k in N" * 3000 + ")", X, Y),
}
UNDER_A_CAP = """
import json, pathlib, resource, sys
from npugen.workflows.validate import validate

pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**28, -1))
resource.setrlimit(resource.RLIMIT_CPU, (20, -1))
files = pathlib.Path(sys.argv[1]).iterdir()
print(json.dumps({file.name: [d.code for d in validate([file]).diagnostics] for file in files}))
"""


def test_each_limit_is_refused_within_256_mb(tmp_path):
    for name, text in TOO_MUCH.items():
        (tmp_path / name).write_text(text)
    assert json.loads(run_python(UNDER_A_CAP, tmp_path)) == {name: ["limit"] for name in TOO_MUCH}


@pytest.mark.parametrize(
    ("step", "expected"), [("({} + 1)", 95), ("float32(int64({}))", 0), ("(0 if x[i] else {})", 0)]
)
def test_a_formula_just_inside_the_limits_runs(step, expected):
    expression = "x[i]"
    for _ in range(95 // step.count("(")):
        expression = step.format(expression)
    assert evaluate(program(f"y[i] = {expression}", X, Y), {"x": [0]})["y"] == expected
