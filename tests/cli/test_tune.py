"""`npugen tune`, with simulated timings, and what `build` makes of the file that it writes."""

import json
from pathlib import Path

import numpy as np
import pytest
from formulas import spec_text

import npugen
from npugen.ir import compile_program
from npugen.lower.tuned import formula_digest
from npugen.runtime.cpu import usable_targets
from npugen.spec import specs_from_text
from npugen.workflows.tune import search

SPEC = spec_text("y[i] = x[i] * 2 + 1", {"x": "float32 N"}, {"y": "float32 N"})
FILE = Path("f.schedule")


def tuned_text(spec=SPEC, directive="vectorize(i, copies=3)"):
    operator = specs_from_text(spec).operators["f"]
    formula = formula_digest(compile_program(operator, operator.columns[0]))
    head = f'with variant(tuned_1, target="{usable_targets()[0]}", formula="{formula}"):'
    return f"# A comment.\n{head}\n    {directive}\n    prefer(N == 100)\n"


def is_built_with_it(cli):
    cli("build", "f.yaml")
    x = np.arange(100, dtype=np.float32)
    assert (npugen.load("generated").f(x) == x * 2 + 1).all()
    manifest = json.loads(Path("generated/manifest.json").read_text())
    (source,) = manifest["operators"]["f"]["binaries"]["1"]["sources"].values()
    return "run_tuned_1" in Path("generated", source["path"]).read_text()


@pytest.fixture(autouse=True)
def spec(cli):
    Path("f.yaml").write_text(SPEC)


@pytest.fixture
def tune(cli, monkeypatch):
    """One round of two candidates, in which each turn gives the next of `ratios`."""
    monkeypatch.setattr(search, "_IN_A_ROUND", 2)
    monkeypatch.setattr(search.Space, "near", lambda *_: iter(()))

    def run(size, ratios):
        turns = iter(ratios * 1000)
        monkeypatch.setattr(search.Search, "_turn", lambda self, call: next(turns))
        printed = cli("tune", "f.yaml", "--size", f"N={size}", "--seconds", 600, "--json").stdout
        return json.loads(printed)["results"][0]

    return run


@pytest.mark.slow
def test_a_winner_is_written_for_its_sizes_and_built(cli, tune):
    assert tune(100, [1.5])["speedup"] == 1.5
    assert is_built_with_it(cli)
    tune(7, [1.5])
    tune(100, [1.5])
    lines = [x.strip() for x in FILE.read_text().splitlines() if "prefer" in x]
    assert lines == ["prefer(N == 7)", "prefer(N == 100)"]


@pytest.mark.slow
@pytest.mark.parametrize("ratios", [[0.9], [1.01], [1.3, 1.3, 0.9]])
def test_nothing_is_written_unless_the_gain_is_beyond_noise(tune, ratios):
    outcome = tune(100, ratios)
    assert outcome["tried"] and (outcome["speedup"], outcome["path"]) == (1, None)
    assert not FILE.exists()


@pytest.mark.slow
def test_a_schedule_that_differs_from_the_reference_cannot_win(tune, monkeypatch):
    built = search.Search._built_alone

    def off_by_one(self, candidates):
        return [lambda call=call: call() + 1 for call in built(self, candidates)]

    monkeypatch.setattr(search.Search, "_built_alone", off_by_one)
    outcome = tune(100, [2.0])
    assert outcome["wrong"] and (outcome["tried"], outcome["path"]) == (0, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "add --size N=..."),
        (["--size", "N=0"], "above 0"),
        (["--size", "M=4"], "they have N"),
        (["--size", "N=4", "--column", "2"], "no column 2"),
    ],
)
def test_bad_options_are_named(cli, options, message):
    assert message in cli("tune", "f.yaml", *options, exits=1).stderr


def test_a_file_that_was_changed_is_not_replaced(cli):
    FILE.write_text(tuned_text())
    assert "f.schedule is not npugen's" in cli("tune", "f.yaml", "--size", "N=4", exits=1).stderr
    assert FILE.read_text() == tuned_text()


@pytest.mark.slow
def test_a_build_follows_the_file_as_it_comes_and_goes(cli):
    assert not is_built_with_it(cli)
    FILE.write_text(tuned_text())
    assert is_built_with_it(cli)
    FILE.write_text(tuned_text(directive="vectorize(q)"))
    assert not is_built_with_it(cli)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_however_it_was_saved(cli, encoding):
    FILE.write_text(tuned_text(), encoding, newline="\r\n")
    assert "vectorize(i, copies=3)" in cli("lower", "f.yaml", "--schedule").stdout


@pytest.mark.parametrize(
    ("text", "reason", "line"),
    [
        (tuned_text(SPEC.replace("* 2", "* 3")), "the formula has changed", 2),
        (tuned_text(directive="vectorize(q)"), "vectorize: it does not apply", 3),
        (tuned_text(directive="vectorize(i"), "", 3),
        ("y.vectorize(i)", "in no variant", 1),
    ],
)
def test_what_no_longer_fits_is_reported_and_left_out(cli, text, reason, line):
    FILE.write_text(text)
    said = cli("validate", "f.yaml").stderr
    assert "stale-schedule" in said and reason in said and f"f.schedule:{line}:" in said
    assert "tuned_1" not in cli("lower", "f.yaml", "--schedule").stdout
