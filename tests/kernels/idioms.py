"""An operator in the short notation of idioms.yaml, held against the reference."""

import yaml
from kernels.formulas import Tensor, Value
from kernels.operators import ATTRS, TriedOperator, block, compiled
from kernels.trials import check_calls

from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format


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


def check_idiom(idiom, build_specs, trials):
    head = {"op": "idiom", "attrs": ATTRS}
    for group in ("inputs", "outputs"):
        head[group] = {tensor: tensor_entry(words) for tensor, words in idiom[group].items()}
    if idiom.get("locals"):
        head["locals"] = {tensor: {"shape": shape} for tensor, shape in idiom["locals"].items()}
    text = yaml.safe_dump(head, sort_keys=False)
    text += "".join(block(key, idiom.get(key, "").splitlines()) for key in ("compute", "schedule"))
    print(text)
    specs, program = compiled(text)
    kernel = build_specs(specs, text).idiom
    inputs = {tensor: described(entry) for tensor, entry in head["inputs"].items()}
    for seed, most in enumerate(idiom["most"]):
        sizes, errors = dict(zip("ABC", most, strict=True)), dict.fromkeys(head["outputs"], 0)
        check_calls(TriedOperator(text, sizes, inputs, errors), kernel, program, seed, trials)
