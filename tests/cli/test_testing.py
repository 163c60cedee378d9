"""`npugen test`: its samples, its tolerance and its verdicts."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from formulas import program, spec_text
from support import ROOT

from npugen.resources import OPS
from npugen.runtime.errors import NpugenError
from npugen.spec import load_specs, specs_from_text
from npugen.workflows.oracle import Oracle
from npugen.workflows.samples import Sampler
from npugen.workflows.testing import CheckOptions, ColumnTest, check_kernels
from npugen.workflows.tolerance import Expectation

OWN_FUNCTIONS = """
import numpy as np

def normalize(x, epsilon):
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), epsilon)

def by_sum(x):
    return x / np.abs(x).sum(-1, keepdims=True)
"""


def sampler(*arguments, **keys):
    operator = specs_from_text(spec_text(*arguments, **keys)).operators["f"]
    return Sampler(operator, operator.columns[0])


def test_samples_honour_requirements_ranges_and_order():
    ends = {"shape": ["S"], "dtype": "int32", "sample": {"range": [1, "C + 1"], "sorted": True}}
    drawing = sampler(
        "y[s] = x[ids[s]] + ends[s]",
        {"x": "float32 C", "ids": "uint8 S", "ends": ends},
        {"y": "float32 S - 20"},
        attrs={"groups": {"type": "int", "minimum": 2}},
        requires=["C % (128 * groups) == 0"],
    )
    random = np.random.default_rng(0)
    for _ in range(30):
        case = drawing.draw(random)
        size, drawn = len(case.inputs["x"]), case.inputs["ends"].tolist()
        assert size > 0 == size % (128 * case.attrs["groups"])
        assert len(drawn) >= 20
        assert drawn == sorted(drawn)
        assert 1 <= drawn[0] <= drawn[-1] <= size
        assert case.inputs["ids"].max() < size
    with pytest.raises(NpugenError, match="C % "):
        drawing.draw(random, sizes={"C": 3})


def test_a_range_may_rest_on_an_input_that_is_declared_later():
    known = {"shape": [2], "dtype": "int32", "value_depend": True}
    drawing = sampler(
        "y[i] = i\nz = y[picks[0]]",
        {"picks": known, "size": known},
        {"y": "int32 size[0]", "z": "int32"},
    )
    for seed in range(20):
        inputs = drawing.draw(np.random.default_rng(seed)).inputs
        assert 0 <= inputs["picks"].min() <= inputs["picks"].max() < inputs["size"][0]


def test_an_input_may_size_the_axis_that_it_subscripts():
    known = {"shape": [2], "dtype": "int32", "value_depend": True}
    drawing = sampler("y[i] = i\nz = y[n[1]]", {"n": known}, {"y": "int32 n[0]", "z": "int32"})
    assert drawing.draw(np.random.default_rng(0)).inputs["n"].min() > 0


def test_an_input_beyond_any_memory_is_no_traceback():
    drawing = sampler("y = x[0, 0]", {"x": f"int8 {2**40}, {2**40}"}, {"y": "int8"})
    with pytest.raises(MemoryError):
        drawing.draw(np.random.default_rng(0))


def test_a_sum_that_cancels_may_differ_and_a_copy_may_not():
    compiled = program(
        "y[i] = sum(x[i, k] for k in N)\nz[i] = x[i, 0]",
        {"x": "float32 M, N"},
        {"y": "float32 M", "z": "float32 M"},
    )
    x = np.random.default_rng(0).standard_normal((2000, 300), np.float32)
    x -= x.mean(1, keepdims=True)
    expectation = Expectation(compiled, {"x": x}, {})
    y, z = expectation.outputs.values()
    assert expectation.mismatch("y", x.sum(1), y) is None
    assert "elements differ" in expectation.mismatch("y", x.sum(1) + np.float32(0.01), y)
    assert "elements differ" in expectation.mismatch("z", z * np.float32(1.00001), z)


def outcome(kernel, name="softmax", column=0, **settings):
    specs = load_specs([OPS / f"{name}.yaml"])
    operator = specs.operators[name]
    return ColumnTest(
        kernel, operator, operator.columns[column], specs, CheckOptions(**settings)
    ).run()


def softmax(x):
    powers = np.exp(x.astype(np.float32) - x.max(-1, keepdims=True).astype(np.float32))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("column", [0, 1, 2])
def test_a_right_kernel_passes(column):
    result = outcome(lambda x, out: np.copyto(out, softmax(x), "unsafe"), column=column)
    assert (result.failures, result.cases, result.examples) == ([], 12, 1)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, out: np.copyto(out, softmax(x) * 1.0003),
        lambda x, out: np.copyto(out[..., :1024], softmax(x)[..., :1024]),
        lambda x, out: np.copyto(out, softmax(x.ravel("K").reshape(x.shape))),
    ],
    ids=["inexact", "drops-a-long-tail", "ignores-strides"],
)
def test_a_wrong_kernel_fails(kernel):
    assert "elements differ" in outcome(kernel).failures[-1]


def test_a_function_need_not_take_optional_inputs_or_attributes():
    def rms_norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def kernel(x, epsilon, out, gamma=1):
        np.copyto(out, gamma * x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon))

    assert outcome(kernel, "rms_norm", against=Oracle("rms_norm", rms_norm)).failures == []


@pytest.mark.frameworks
def test_a_pytorch_function_gets_tensors():
    torch = pytest.importorskip("torch")
    against = Oracle("softmax", lambda x: torch.softmax(x, -1))
    assert outcome(lambda x, out: np.copyto(out, softmax(x)), against=against).failures == []


@pytest.fixture
def project(cli):
    cli("init")
    path = Path("ops/normalize.yaml")
    path.write_text(path.read_text().replace("[float32, float16]", "float32"))
    Path("mine.py").write_text(OWN_FUNCTIONS)
    return path


def test_a_new_project_agrees_with_its_authors_function(cli, project):
    report = json.loads(cli("test", "--against", "mine:normalize", "--json").stdout)
    counts = {"cases": 12, "examples": 1, "slopes": 0}
    assert report["results"] == [
        {"op": "normalize", "column": 1, "ok": True, "failures": []} | counts
    ]
    assert not Path("generated").exists()


@pytest.mark.slow
def test_a_wrong_example_and_a_differing_function_are_both_shown(cli, project):
    project.write_text(project.read_text().replace("0.8", "0.81"))
    lines = cli("test", "--against", "mine.py:by_sum", exits=1).stdout.splitlines()
    assert "example 1 (ops/normalize.yaml:14:5): y[0, 1] is 0.8, expected 0.81" in lines[1]
    assert "elements differ), for x[" in lines[2]
    assert lines[3] == "0 columns passed, 1 failed"


@pytest.mark.parametrize(
    ("name", "words"),
    [("mine", "module:function"), ("absent:f", "cannot import"), ("mine.py:f", "no function 'f'")],
)
def test_a_function_that_cannot_be_found(cli, project, name, words):
    assert words in cli("test", "--against", name, exits=1).stderr


@pytest.mark.slow
def test_every_later_bundled_column_passes():
    """The first columns and their gradients have their turn in the build that the hosts share."""
    specs = load_specs([OPS, ROOT / "tests" / "specs" / "bin_query.yaml"])
    later = {
        name: replace(x, columns=tuple(replace(c, number=c.number - 1) for c in x.columns[1:]))
        for name, x in specs.operators.items()
        if x.columns[1:]
    }
    outcomes = check_kernels(replace(specs, operators=later), CheckOptions())
    assert [(x.operator.name, x.column.number, x.failures) for x in outcomes if x.failures] == []
