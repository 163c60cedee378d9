"""Which columns share a binary."""

import json

import numpy as np
import pytest
from formulas import plan, program, spec_text, underlined
from support import ROOT

from npugen.ir import evaluate, plan_binaries
from npugen.ir.bits import move_bits
from npugen.ir.sharing import sharing_hint
from npugen.resources import OPS
from npugen.spec import SpecError, load_specs, specs_from_data, specs_from_text, to_data

WORKED = load_specs([ROOT / "tests" / "specs" / "bin_query.yaml"]).operators
BINARIES = {
    "widen_a": (1, 1, 3, 2),
    "widen_b": (1, 1, 4, 4),
    "add_any": (1, 1, 3, 3),
    "negate": (2, 2),
}


def replanned(data):
    return plan_binaries(specs_from_data([data]).operators[data["op"]])


@pytest.mark.parametrize("name", BINARIES)
def test_the_worked_tables(name):
    assert plan_binaries(WORKED[name]).binaries == BINARIES[name]
    data = to_data(WORKED[name])
    for tensor in (data["inputs"] | data["outputs"]).values():
        tensor.pop("format_for_bin_query", None)
    assert replanned(data).binaries == tuple(range(1, len(BINARIES[name]) + 1))


def test_a_query_that_no_column_answers_warns():
    (warning,) = plan_binaries(WORKED["widen_a"]).warnings
    assert (warning.severity, warning.code, underlined(warning)) == ("warning", "void-query", "ND")
    assert "column 3" in warning.message


def test_a_layout_cannot_use_another_layouts_binary():
    text = (OPS / "channel_mean.yaml").read_text()
    text = text.replace("NC1HWC0]", "NC1HWC0], format_for_bin_query: [NCHW, NCHW, NC1HWC0]")
    with pytest.raises(SpecError, match="`x` is stored differently in NHWC and in NCHW"):
        plan_binaries(specs_from_text(text).operators["channel_mean"])


def queried(compute, dtypes):
    tensor = {"shape": ["N", "N"], "dtype": dtypes, "dtype_for_bin_query": [dtypes[0]] * 2}
    return plan(spec_text(compute, {"x": tensor, "keep": "bool N"}, {"y": tensor}))


@pytest.mark.parametrize(
    "dtypes", [["int32", "float32"], ["float16", "bfloat16"], ["uint8", "int8"]]
)
@pytest.mark.parametrize(
    "compute",
    [
        "y[i, j] = x[j, i]",
        "y[i, j] = x[i - 1, j] if i > 0 and keep[j] else 0",
        "t[i, j] = x[j, i]\ny[i, j] = t[N - 1 - i, j]",
    ],
)
def test_a_dtype_query_that_only_moves_bits_is_accepted(compute, dtypes):
    assert queried(compute, dtypes).binaries == (1, 1)


@pytest.mark.parametrize(
    ("compute", "dtypes"),
    [
        ("y[i, j] = x[j, i] + 1", ["int32", "float32"]),
        ("y[i, j] = x[i, j] if keep[j] else 1", ["int32", "float32"]),
        ("y[i, j] = x[i, j] if keep[j] else -0.0", ["int32", "float32"]),
        ("y[i, j] = x[i, j] if x[i, j] > 0 else 0", ["int32", "uint32"]),
        ("y[i, j] = x[j, i]", ["int32", "float64"]),
        ("y[i, j] = x[i, j] * 2", ["float16", "bfloat16"]),
    ],
)
def test_a_dtype_query_that_would_change_results_is_refused(compute, dtypes):
    with pytest.raises(SpecError, match="unsafe-sharing"):
        queried(compute, dtypes)


def test_only_what_is_copied_is_retyped():
    gather = program(
        "y[i] = x[ids[i]]\nz[i] = w[i]",
        {"x": "float16 M", "ids": "int32 N", "w": "float16 N"},
        {"y": "float16 N", "z": "float32 N"},
    )
    moved = move_bits(gather)
    assert [t.dtype for t in moved.arguments] == ["uint16", "int32", "float16", "uint16", "float32"]
    signalling_nan = np.uint16([0x7C01])
    assert evaluate(moved, {"x": signalling_nan, "ids": [0], "w": [0]})["y"] == signalling_nan


@pytest.mark.parametrize(
    ("table", "binaries"),
    [
        ({"dtype": ["float32", "int32", "int8"]}, (1, 1, 3)),
        ({"dtype_list": ["int8", "int16"], "format_list": ["ND", "NC"]}, (1, 1, 3, 3)),
        ({"dtype_list": ["int8", "uint8"], "format_list": ["ND", "NC"]}, (1, 1, 1, 1)),
    ],
)
def test_the_hinted_lines_bring_the_sharing_about(table, binaries):
    x, y = {"shape": ["M", "N"], **table}, {"shape": ["N", "M"], "dtype": "x"}
    before = plan(spec_text("y[i, j] = x[j, i]", {"x": x}, {"y": y}))
    data = json.loads(json.dumps(to_data(before.operator)))
    for name, line in sharing_hint(before).lines:
        key, _, entries = line.partition(": ")
        (data["inputs"] | data["outputs"])[name][key] = entries.strip("[]").split(", ")
    assert replanned(data).binaries == binaries
    assert sharing_hint(replanned(data)) is None
