"""Each strategy and each rule shows in some kernel, and no longer does once it is turned off."""

from dataclasses import replace

import pytest
from formulas import program

from npugen.lower import pipeline
from npugen.lower.printer import format_plan
from npugen.lower.variants import plan_variants
from npugen.runtime.targets import TARGETS
from npugen.simplify.engine import apply_rule

MATRIX, VECTOR = {"x": "float32 M, N"}, {"x": "float32 N"}
SAME, ROWS, MAP = {"y": "float32 M, N"}, {"y": "float32 M"}, {"y": "float32 N"}
SUMS = "y[i] = sum(x[i, k] for k in N)", MATRIX, ROWS
COPY = "y[i, j] = x[i, j] + 1", MATRIX, SAME
TRANSPOSE = "y[j, i] = x[i, j] + 1", MATRIX, {"y": "float32 N, M"}
SOFTMAX = (
    "top[i] = max(x[i, k] for k in N)\ne[i, j] = exp(x[i, j] - top[i])\n"
    "total[i] = sum(e[i, k] for k in N)\ny[i, j] = e[i, j] / total[i]",
    MATRIX,
    SAME,
)
STATE = "y[j] = 0\nfor t in M:\n    y[j] = y[j] * 0.5 + x[t, j]", MATRIX, MAP
SCAN = "y[i, t] = exp(x[i, t]) + (y[i, t - 1] if t > 0 else 0)", MATRIX, SAME
ONE_SCAN = "y[t] = exp(x[t]) + (y[t - 1] if t > 0 else 0)", VECTOR, MAP
PLACED = {"x": "float32 M, N", "at": "int32 N"}
PRODUCT = (
    "y[i, j] = sum(x[i, k] * w[j, k] for k in N)",
    MATRIX | {"w": "float32 P, N"},
    {"y": "float32 M, P"},
)
NEAREST = "y[i] = max(sum(x[i, k] * w[j, k] for k in N) for j in P)", PRODUCT[1], ROWS
BYTES = {"x": "uint8 N"}, {"y": "int32 N"}

# A formula, its variant, and a directive that the strategy asks for there.
STRATEGIES = {
    "specialise": (SUMS, "records_3", "specialize(N, 3)"),
    "inline": (("t[i] = x[i] + 1\ny[i] = t[i] * 2", VECTOR, MAP), "main", "inline(t)"),
    "states": (STATE, "main", "cache_write(y)"),
    "gathers": (("y[i, j] = x[i, at[j]] - x[i, at[j] + 1]", PLACED, SAME), "packed", "pack(x, 0)"),
    "scatters": (
        ("y[b] = 0\ny[at[j]] += x[0, j]", PLACED, {"y": "float32 M"}),
        "long_rows",
        "privatize(y[1])",
    ),
    "scans": (
        ("y[t] = sum(x[k] for k in range(t))", VECTOR, MAP),
        "long_rows",
        "block_scan(y, 1040)",
    ),
    "outward": (SCAN, "main", "hoist_loop(t, i)"),
    "carry": (SCAN, "main", "carry(t, "),
    "ahead": (ONE_SCAN, "main", "distribute(t, 128)"),
    "collapse": (COPY, "main", "collapse(x, 0)"),
    "lift": (("y[i, j] = x[i, j] * exp(x[0, j])", MATRIX, SAME), "main", "hoist(y, exp)"),
    "chunks": (SUMS, "long_rows", "rfactor(y, sum)"),
    "isolate": (NEAREST, "tiled", "hoist(y, sum)"),
    "weights": (PRODUCT, "prepared", "keep(panels_1)"),
    "contractions": (PRODUCT, "tiled", "tensorize(y, sum)"),
    "unroll": ((SUMS[0].replace("N", "3"), {"x": "float32 M, 3"}, ROWS), "main", "unroll(k)"),
    "fuse": (SOFTMAX, "main", "compute_with(i, i[1])"),
    "partition": (
        ("y[i] = x[i] if i < N else x[i - N]", VECTOR, {"y": "float32 2 * N"}),
        "main",
        "partition(i, select)",
    ),
    "rows": (
        ("y[i, j] = x[i, j] + x[i + 1, j] + x[i + 2, j]", {"x": "float32 M + 2, N"}, SAME),
        "main",
        "interleave(i, 4, shift)",
    ),
    "vectorise": (SUMS, "main", "vectorize(k, copies=4)"),
    "sweeps": (("y[j] = sum(x[k, j] for k in M)", MATRIX, MAP), "main", "interchange(j, 3)"),
    "threads": (SUMS, "main", "parallel(i)"),
    "transposes": (TRANSPOSE, "main", "cache_strips("),
    "quads": (TRANSPOSE, "main", "cache_in_registers("),
    "streams": (COPY, "main", "stream(i_j, y)"),
    "prefetch": (SUMS, "main", "prefetch(k, x, k, k)"),
}

# A formula, and what the rule leaves in its stages.
RULES = {
    "windows": (
        ("y[i] = sum(x[k] for k in range(max(i - 20, 0), i + 1))", VECTOR, MAP),
        "for k in range(21)",
    ),
    "networks": (("y[i] = sorted(x[i, k] for k in 3)[1]", MATRIX, ROWS), "sort_key32("),
    "roots": (("y[i] = x[i] ** 0.75", VECTOR, MAP), "sqrt(sqrt("),
    "limits": (("y[i] = max(0.5, x[i])", VECTOR, MAP), "max(x[i], 0.5)"),
    "decays": (SOFTMAX, "exp_nonpositive("),
    "lanes": (("y[i] = int64(x[i]) * x[i] + 7", *BYTES), "= x[i] * x[i] + 7"),
    "narrow": (("y[i] = sum(x[k] for k in range(4))", *BYTES), "sum(x[k] for"),
    "quotients": (("y[i] = x[i] // 7", *BYTES), "floordiv_small("),
    "reciprocals": (SOFTMAX, "div_by("),
}


def variant(spec, name):
    return {x.name: x for x in plan_variants(program(*spec), TARGETS["x86-64-v4"])}.get(name)


def turn_off(name, monkeypatch):
    idle = (replace(x, run=lambda plan, *_: plan) if x.name == name else x for x in pipeline.PASSES)
    monkeypatch.setattr(pipeline, "PASSES", tuple(idle))


def test_none_is_left_out():
    assert {x.name for x in pipeline.PASSES if isinstance(x, pipeline.Strategy)} == {*STRATEGIES}
    assert {x.name for x in pipeline.PASSES if getattr(x.run, "func", 0) is apply_rule} == {*RULES}


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_asks_for_its_directive(name, monkeypatch):
    spec, serves, directive = STRATEGIES[name]

    def schedule():
        found = variant(spec, serves)
        done = found and replace(found, plan=found.through("prefetch"))
        return str(done and done.schedule(done.start.program))

    assert directive in schedule()
    turn_off(name, monkeypatch)
    assert directive not in schedule()


@pytest.mark.parametrize("name", RULES)
def test_a_rule_rewrites_its_pattern(name, monkeypatch):
    spec, result = RULES[name]
    assert result in format_plan(variant(spec, "main").through("reciprocals"))
    turn_off(name, monkeypatch)
    assert result not in format_plan(variant(spec, "main").through("reciprocals"))
