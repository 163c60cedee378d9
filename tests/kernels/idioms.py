"""An operator in the short notation of idioms.yaml, held against the reference."""

from pathlib import Path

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


def tried_operators(idiom):
    """The same operator with each of its lists of largest sizes."""
    head = {"op": "idiom", "attrs": ATTRS}
    for group in ("inputs", "outputs"):
        head[group] = {tensor: tensor_entry(words) for tensor, words in idiom[group].items()}
    if idiom.get("locals"):
        head["locals"] = {tensor: {"shape": shape} for tensor, shape in idiom["locals"].items()}
    text = yaml.safe_dump(head, sort_keys=False)
    text += "".join(block(key, idiom.get(key, "").splitlines()) for key in ("compute", "schedule"))
    inputs = {tensor: described(entry) for tensor, entry in head["inputs"].items()}
    errors = dict.fromkeys(head["outputs"], idiom.get("error", 0))
    sizes = (dict(zip("ABC", most, strict=True)) for most in idiom["most"])
    return [TriedOperator(text, each, inputs, errors) for each in sizes]


def check_idiom(idiom, build_specs, trials):
    tried = tried_operators(idiom)
    print(tried[0].text)
    specs, program = compiled(tried[0].text)
    kernel = build_specs(specs, tried[0].text).idiom
    for seed, each in enumerate(tried):
        check_calls(each, kernel, program, seed, trials)
