"""Damaged input gets a diagnostic, never a traceback. `NPUGEN_FUZZ_ROUNDS` makes the run longer."""

import contextlib
import copy
import json
import os
import random
import re

import numpy as np
import pytest
from formulas import spec_text
from support import ROOT

import npugen
from npugen.cli.output import annotation, render
from npugen.ir import evaluate
from npugen.ir.sharing import sharing_hint
from npugen.resources import OPS
from npugen.runtime.dtypes import DType
from npugen.spec import Report, load_specs
from npugen.spec.load import read_documents
from npugen.spec.source import read_source
from npugen.workflows.ascend.exporting import msopgen_json, opdef_classes
from npugen.workflows.ascend.importing import import_prototypes
from npugen.workflows.samples import Sampler
from npugen.workflows.validate import validate

ROUNDS = int(os.environ.get("NPUGEN_FUZZ_ROUNDS", "200"))
SEEDS = [*sorted(OPS.iterdir()), ROOT / "tests" / "specs" / "bin_query.yaml"]
WORDS = [
    *"[]{}(),:#&*|>'\"\\\n\t\0é\u2028\ufeff.-_=",
    "---",
    "...",
    "<<",
    "1e999",
    "9" * 30,
    "TODO",
]
VALUES = [
    *(None, True, -1, 0, 2.0, 0.5, 2**70, 10**400, "", "x", "N", "inf", "nan", "...", "TODO"),
    *("NHWC", "FRACTAL_NZ", "bool", "dynamic", "list_int", "\ud800", [], [[]], ["x"], [1, 2], {}),
]
KEYS = [
    *("optional", "default", "scalar", "scalar_list", "value_depend", "sample", "dtype_list"),
    *("format", "format_list", "dtype_for_bin_query", "format_for_bin_query", "length"),
    *("minimum", "maximum", "requires", "schedule", "locals"),
]
ATOMS = ["x[i]", "n[i]", "n[i % N]", "w[0]", "t[i]", "s", "i", "N", "k", "0", "1", "-1", "0.5"]
ODD_ATOMS = [
    *("x[j]", "x[-1]", "n[n[i]]", "w[i]", "y[i]", "j", "2**63", "1e400", "True", "nan", "len(w)"),
    *("x", "x[...]", "()", "1j", "'a'", "None"),
]
FORMS = [
    *(f"({{}} {op} {{}})" for op in (*"+-*/%&|^<,@", "//", "**", "<<", ">>", "==", "and", "or")),
    *(f"{name}({{}})" for name in (*"-~", "abs", "exp", "round", "isnan", *DType)),
    *(f"{name}({{}} for j in N)" for name in ["sum", "prod", "max", "any", "welford"]),
    *("({} if {} else {})", "(not {})", "min({}, {})", "clip({}, {}, {})", "x[{}]", "n[{}]"),
    *("sum({} for j in range(i, N) if {})", "argmin(({}, {}) for j in N)[1]"),
    *("first_max(({}, {}) for j in N)[0]", "max(1 for j in {} % 4)"),
]


@pytest.fixture
def choose(request):
    return random.Random(request.node.name + str(ROUNDS))


def damaged_text(text, choose):
    parts = re.findall(r"\w+|.|\n", text)
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(len(parts))
        new = [choose.choice(choose.choice([parts, parts, WORDS]))] * choose.randint(0, 1)
        parts[at : at + choose.randint(0, 2)] = new
    return "".join(parts)


def damaged_data(data, choose):
    data = copy.deepcopy(data)
    for _ in range(choose.randint(1, 2)):
        containers = [data]
        for container in containers:
            parts = container.values() if isinstance(container, dict) else container
            containers += [part for part in parts if isinstance(part, dict | list) and part]
        container = choose.choice(containers)
        keys = list(container) if isinstance(container, dict) else range(len(container))
        key = choose.choice(choose.choice([keys, KEYS]) if isinstance(container, dict) else keys)
        container[key] = copy.deepcopy(choose.choice(VALUES))
    return data


def expression(choose, depth):
    if depth == 0 or choose.random() < 0.2:
        return choose.choice(ODD_ATOMS if choose.random() < 0.1 else ATOMS)
    form = choose.choice(FORMS)
    return form.format(*(expression(choose, depth - 1) for _ in range(form.count("{}"))))


def check(path, text):
    """A spec is refused with messages that print, or else is one that the reference can run."""
    path.write_text(text, errors="replace")
    try:
        result = validate([path])
        for found in result.diagnostics:
            assert found.help and render(found) and annotation(found)
        for plan in result.plans.values():
            sharing_hint(plan)
            operator = plan.operator
            msopgen_json([operator], Report())
            with contextlib.suppress(npugen.NpugenError, IndexError):
                sampler = Sampler(operator, operator.columns[0], result.specs.reducers)
                case = sampler.draw(np.random.default_rng(0), elements=100)
                evaluate(sampler.program, case.inputs, case.attrs)
    except Exception as fault:
        fault.add_note(text)
        raise
    return result.is_valid


def test_damaged_spec_text(tmp_path, choose):
    verdicts = {
        check(tmp_path / seed.name, damaged_text(seed.read_text(), choose))
        for seed in choose.choices(SEEDS, k=ROUNDS)
    }
    assert verdicts == {True, False}


def test_damaged_spec_values(tmp_path, choose):
    documents = [each.data for seed in SEEDS for each in read_documents(read_source(seed))]
    verdicts = {
        check(tmp_path / "a.yaml", json.dumps(damaged_data(data, choose)))
        for data in choose.choices(documents, k=ROUNDS)
    }
    assert verdicts == {True, False}


def test_random_formulas(tmp_path, choose):
    first_max = (OPS / "first_max.yaml").read_text().partition("---")[0]
    attrs = {"k": {"type": "int"}, "w": {"type": "list_float"}}
    verdicts = set()
    for _ in range(ROUNDS):
        x, n, y = (f"{dtype} N" for dtype in choose.choices(list(DType), k=3))
        compute = f"s = k / 2\nt[i] = x[i]\ny[i] = {expression(choose, 3)}"
        text = spec_text(compute, {"x": x, "n": n}, {"y": y}, attrs=attrs)
        reducer = f"{first_max}---\n" * ("first_max" in compute)
        verdicts.add(check(tmp_path / "a.yaml", reducer + text))
    assert verdicts == {True, False}


def test_random_assignments(tmp_path, choose):
    def element():
        at = choose.choices(["i", "i", "j", "0", "1", "..."], k=choose.choice([0, 1, 2, 2, 2]))
        return choose.choice("tty_") + f"[{', '.join(at)}]" * bool(at)

    def line():
        count = choose.randint(1, 2)
        values = (choose.choice([element(), "x[i, 0]", "x[i, j]", "0.5"]) for _ in range(count))
        return f"{', '.join(element() for _ in range(count))} = {', '.join(values)}"

    verdicts = set()
    for _ in range(ROUNDS):
        lines = [line() for _ in range(choose.randint(0, 2))] + ["z[i] = x[i, 0]", "y[i, j] = 0"]
        text = spec_text("\n".join(lines), {"x": "int8 N, 2"}, {"y": "int8 N, 2", "z": "int8 N"})
        verdicts.add(check(tmp_path / "a.yaml", text))
    assert verdicts == {True, False}


def test_damaged_prototypes(tmp_path, choose):
    prototypes = json.loads(msopgen_json(load_specs([OPS]).operators.values(), Report()))
    verdicts = set()
    for number, prototype in enumerate(choose.choices(prototypes, k=ROUNDS)):
        text = json.dumps(damaged_data(prototype, choose))
        (tmp_path / "a.json").write_text(text if number % 3 else damaged_text(text, choose))
        report, written = Report(), []
        with report.catching():
            written = import_prototypes(tmp_path / "a.json", tmp_path / "ops", report, partial=True)
        assert written or report.errors
        assert opdef_classes(load_specs(written).operators.values(), report)
        verdicts.add(bool(written))
        for path in written:
            path.unlink()
    assert verdicts == {True, False}


def test_damaged_manifests(tmp_path, choose, bundled):
    text = (bundled("pair").build_folder.path / "manifest.json").read_text()
    for number in range(ROUNDS):
        damaged = damaged_text(text, choose)
        damaged = damaged if number % 2 else json.dumps(damaged_data(json.loads(text), choose))
        (tmp_path / "manifest.json").write_text(damaged, errors="replace")
        with contextlib.suppress(npugen.LoadError):
            npugen.load(tmp_path)
            assert json.loads(damaged.removeprefix("\ufeff")) == json.loads(text)
