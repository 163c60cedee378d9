"""The operators of idioms.yaml against the reference, at random sizes and strides."""

from pathlib import Path

import pytest
import yaml
from kernels.formulas import Tensor, Value
from kernels.operators import ATTRS, TriedOperator, block, compiled
from kernels.trials import check_calls

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format

IDIOMS = yaml.safe_load(Path(__file__).with_name("idioms.yaml").read_text())


def tensor_entry(words):
    entry = {"shape": [], "dtype": "float32"}
    for word in words:
        if word in list(DType):
            entry["dtype"] = word
        elif word in list(Format):
            entry["format"] = word
        else:
            entry["shape"].append(word)
    return entry


def described(entry):
    return Tensor(Value("", ""), tuple(map(str, entry["shape"])), entry["dtype"], keys=entry)


@pytest.mark.slow
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_agrees_with_the_reference(build_specs, name):
    idiom, head = IDIOMS[name], {"op": name, "attrs": ATTRS}
    for group in ("inputs", "outputs"):
        head[group] = {tensor: tensor_entry(words) for tensor, words in idiom[group].items()}
    if "locals" in idiom:
        head["locals"] = {tensor: {"shape": shape} for tensor, shape in idiom["locals"].items()}
    text = yaml.safe_dump(head, sort_keys=False)
    text += "".join(block(key, idiom.get(key, "").splitlines()) for key in ("compute", "schedule"))
    specs, program = compiled(text)
    kernel = build_specs(specs, text)[name]
    inputs = {tensor: described(entry) for tensor, entry in head["inputs"].items()}
    for seed, most in enumerate(idiom["most"]):
        sizes, errors = dict(zip("ABC", most, strict=True)), dict.fromkeys(head["outputs"], 0)
        check_calls(TriedOperator(text, sizes, inputs, errors), kernel, program, seed, trials=30)
