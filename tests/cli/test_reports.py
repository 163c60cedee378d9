"""What `validate` and `table` print, and what every command has in common."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_python

import npugen
from npugen.resources import OPS

TABLES = ROOT / "tests" / "specs" / "bin_query.yaml"


@pytest.fixture
def misspelt(cli):
    path = Path("a, b.yaml")
    path.write_text((OPS / "softmax.yaml").read_text().replace("- peak", "- peek"))
    return path


def test_the_bundled_specs_are_valid(cli):
    result = cli("validate", OPS)
    assert result.stdout.startswith("Valid: ")
    assert result.stderr == ""


def test_an_error_shows_its_place_its_text_and_what_to_do(cli, misspelt):
    assert cli("validate", misspelt, exits=1).stderr.splitlines() == [
        "a, b.yaml:12:31: error[unknown-name]: unknown tensor `peek`",
        "  12 |   e[..., j] = exp(x[..., j] - peek[...])",
        "     |                               ^^^^",
        "  help: did you mean `peak`?",
        "",
        "Found 1 error",
    ]


@pytest.mark.parametrize("command", ["validate", "table", "test", "build"])
def test_an_error_as_json(cli, misspelt, command):
    report = json.loads(cli(command, misspelt, "--json", exits=1).stdout)
    (found,) = report["diagnostics"]
    assert report["ok"] is False
    assert (found["code"], found["line"], found["column"]) == ("unknown-name", 12, 31)


def test_an_error_as_a_github_annotation(cli, misspelt):
    assert cli("validate", misspelt, "--format", "github", exits=1).stdout == (
        "::error file=a%2C b.yaml,line=12,col=31,endColumn=35,title=unknown-name"
        "::unknown tensor `peek`%0Ahelp: did you mean `peak`?\n"
    )


def test_a_spec_cannot_send_codes_to_the_terminal(cli):
    Path("a.toml").write_text('op = "f"\n"\\u001b[2J" = 1 # \u202e\n')
    assert not {"\x1b", "\u202e"} & set(cli("validate", "a.toml", exits=1).stderr)


def test_wrong_usage_exits_with_2_and_a_missing_folder_with_1(cli):
    cli("validate", "--nonsense", exits=2)
    assert "ops does not exist" in cli("validate", exits=1).stderr


def test_the_table_as_json(cli):
    table = json.loads(cli("table", TABLES, "--op", "widen_a", "--json").stdout)
    assert [(c["column"], c["binary"]) for c in table["columns"]] == [
        (1, 1),
        (2, 1),
        (3, 3),
        (4, 2),
    ]
    assert table["columns"][1]["query"]["formats"] == {"x": "NC", "y": "ND"}
    assert [bool(column["void"]) for column in table["columns"]] == [False, False, True, False]


def test_the_table_says_why_a_query_is_void_and_what_to_add(cli):
    text = cli("table", TABLES, "--op", "widen_a").stdout
    assert "The query of column 3 is void" in text
    assert "in x:  format_for_bin_query: [NC, NC, NC, NC]" in text
    assert "did you mean `negate`" in cli("table", TABLES, "--op", "negat", exits=1).stderr


def test_one_file_finds_its_reducers_beside_it(cli):
    reducer, operator = (OPS / "mean_var.yaml").read_text().split("---")
    Path("reducer.yaml").write_text(reducer)
    Path("op.yaml").write_text(operator)
    assert "2 columns" in cli("table", "op.yaml").stdout


def test_version_and_completion(cli):
    assert cli("--version").stdout == f"npugen {npugen.__version__}\n"
    code = "from npugen.cli.app import main; main()"
    words = {"COMP_WORDS": "npugen va", "COMP_CWORD": "1"}
    assert run_python(code, _NPUGEN_COMPLETE="complete_bash", **words).split() == ["validate"]


def test_starting_imports_no_heavy_package():
    loaded = run_python("import sys, npugen.cli.app; print(*sys.modules)").split()
    assert not {"numpy", "yaml", "jsonschema", "jinja2", "Cython", "rich"} & set(loaded)


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_shows_on_a_terminal_unless_turned_off(no_color, is_coloured):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "npugen", "validate", "no such folder"]
    subprocess.run(command, stderr=theirs, env=os.environ | {"NO_COLOR": no_color}, check=False)
    printed = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"no-specs" in printed
    assert (b"\x1b[" in printed) == is_coloured
