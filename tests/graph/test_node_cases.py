"""ONNX's own node cases, extracted, fused and run. NPUGEN_EVERY_NODE_CASE=1 takes all of them."""

import os
import re

import numpy as np
import pytest
from graphs import passes_of, reference_runner, run_onnx
from support import ROOT

from npugen.graph.files import load_model
from npugen.graph.fuse import fuse
from npugen.graph.nodes.table import read_table
from npugen.spec import specs_from_text
from npugen.workflows.extract import extract

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.frameworks

from graph.node_cases import ARITHMETIC, node_cases  # noqa: E402

TAKES_ALL = bool(os.environ.get("NPUGEN_EVERY_NODE_CASE"))
# Range has no input but those that give its size.
LIFTED = sorted(ARITHMETIC & read_table("onnx").keys() - {"Range"})
# The cases of the forms that the manual lists as left.
LEFT = re.compile(r"training|pow_types_int|roialign_mode_max")
# Each makes a kind of statement, or of subscript, that no other does.
COMPILED = (
    LIFTED if TAKES_ALL else ["ConvInteger", "CumSum", "GRU", "GridSample", "ScatterND", "TopK"]
)


def fused_case(case, folder):
    """The case with its fused graph, the report, and its specs."""
    onnx.save(case.model, path := folder / f"{case.name}.onnx")
    written = extract(path, "/", folder, "of_" + case.name.lower().replace("-", "minus"))
    text = f"---\n{written.operator.read_text()}---\n{written.fusion.read_text()}"
    report = fuse(graph := load_model(path), passes_of(text, "onnx"))
    assert len(report.fused) == 1, case.name
    return case, graph, report, text


def fused_cases(kind, folder):
    for case in node_cases():
        if case.kind == kind and not LEFT.search(case.name):
            yield fused_case(case, folder)


def named(name):
    return next(case for case in node_cases() if case.name == name)


def assert_right(case, found):
    for ours, theirs in zip(found, case.expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, case.name)
        else:
            rtol, atol = max(case.rtol, 2**-6 * (theirs.itemsize == 2)), max(case.atol, 1e-6)
            np.testing.assert_allclose(
                ours.astype(float), theirs.astype(float), rtol, atol, True, case.name
            )


def test_the_manual_lists_the_rest():
    listed = re.search(
        r"have no formula: (.*?)\.", (ROOT / "docs/optimize.md").read_text(), re.DOTALL
    )
    assert set(re.findall(r"`(\w+)`", listed[1])) == ARITHMETIC - set(LIFTED)
    partly = {case.kind for case in node_cases() if LEFT.search(case.name)}
    assert len(set(LIFTED) - partly) >= 0.9 * len(ARITHMETIC)


@pytest.mark.parametrize("kind", LIFTED)
def test_lifted_formulas_are_right(tmp_path, kind):
    checked = 0
    for case, graph, report, text in fused_cases(kind, tmp_path):
        assert_right(case, reference_runner(graph, report, passes_of(text, "onnx"))(case.feed))
        onnx.checker.check_model(graph.to_proto())
        checked += 1
        if not TAKES_ALL:
            break
    assert checked


@pytest.mark.parametrize(
    "name",
    [
        "dft_irfft",
        "gemm_linear_empty_batch_bias",
        "negative_pad_reflect",
        "reduce_max_empty_set",
        "resize_downsample_scales_linear_antialias",
        "scatter_elements_mean",
        "split_zero_size_splits_opset18",
    ],
)
def test_rare_forms_are_right(tmp_path, name):
    case, graph, report, text = fused_case(named(name), tmp_path)
    assert_right(case, reference_runner(graph, report, passes_of(text, "onnx"))(case.feed))


def test_a_mean_of_scattered_integers_does_not_overflow(tmp_path):
    case, graph, report, text = fused_case(named("scatter_elements_mean_integer"), tmp_path)
    low, high = -(2**63), 2**63 - 1
    feed = case.feed | {"data": np.int64([low, high, 9]), "updates": np.int64([low, low + 1, high])}
    (found,) = reference_runner(graph, report, passes_of(text, "onnx"))(feed)
    assert found.tolist() == [(3 * low + 1) // 3, high, 9]


@pytest.mark.parametrize("first", range(0, len(COMPILED), 20))
def test_kernels_are_right_in_onnx_runtime(tmp_path, build_specs, monkeypatch, first):
    # ONNX Runtime does not yet vouch for the latest opset.
    monkeypatch.setenv("ALLOW_RELEASED_ONNX_OPSET_ONLY", "0")
    fused = [
        next(each for each in fused_cases(kind, tmp_path) if "bfloat16" not in each[3])
        for kind in COMPILED[first : first + 20]
    ]
    whole = "".join(text for *_, text in fused)
    library = build_specs(specs_from_text(whole), whole, hosts=["onnxruntime"])
    for case, graph, *_ in fused:
        model = graph.to_proto()
        # Without its function, only the kernel can run the node.
        del model.functions[:]
        assert_right(case, run_onnx(model, case.feed, library))
