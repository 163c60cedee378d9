import importlib.util
from dataclasses import replace
from pathlib import Path

import pytest

from npugen.resources import OPS
from npugen.spec import load_specs

HOSTS = ["onnxruntime", *["tensorflow"] * bool(importlib.util.find_spec("tensorflow"))]


@pytest.fixture(scope="session")
def lib(build_text):
    return build_text(Path(__file__).with_name("specs.yaml").read_text(), hosts=HOSTS)


@pytest.fixture(scope="session")
def library(build_specs):
    """The first column of all of `ops/`, built on all cores as other workers wait for it."""
    specs = load_specs([OPS])
    first = {name: replace(op, columns=op.columns[:1]) for name, op in specs.operators.items()}
    return build_specs(replace(specs, operators=first), "first columns", hosts=HOSTS, jobs=None)


@pytest.fixture(scope="session")
def other_build(build_text):
    """`other_build(name, formula, origin="{}", *more)` builds one small operator, and more text."""

    def build(name, formula, origin="{}", *more):
        text = f"""
        op: {name}
        origin: {origin}
        inputs: {{x: {{shape: [...], dtype: float32}}}}
        outputs: {{y: {{shape: [...], dtype: x}}}}
        compute: y[...] = {formula}"""
        return build_text("\n---\n".join([text, *more]), hosts=HOSTS)

    return build


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def tf():
    return pytest.importorskip("tensorflow")
