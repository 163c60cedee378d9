"""The manual's examples run, and its lists are whole."""

import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from support import ROOT, run_python, run_shell

from npugen.cli.app import app
from npugen.ir import evaluate
from npugen.ir.functions import FUNCTIONS
from npugen.ir.reducers import BUILT_IN
from npugen.resources import OPS
from npugen.runtime.dtypes import DType
from npugen.runtime.formats import Format
from npugen.spec import limits, load_specs
from npugen.workflows.examples import example_case
from npugen.workflows.validate import validate

DOCS = ROOT / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text()


def blocks(name):
    """Each fenced block of a page, as its language and its text."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page(name))


SPECS = blocks("specs") + blocks("statements")


@pytest.fixture
def reference_specs(cli):
    Path("specs.yaml").write_text("---\n".join(text for _, text in SPECS))
    return "specs.yaml"


def test_the_specs_of_the_reference_give_their_examples(reference_specs):
    result = validate([reference_specs])
    assert (len(result.plans), result.diagnostics) == (len(SPECS), ())
    for plan in result.plans.values():
        operator = plan.operator
        for example in operator.examples:
            case, expected = example_case(operator, operator.columns[0], example)
            actual = evaluate(plan.programs[0], operator.input_defaults | case.inputs, case.attrs)
            for name in expected:
                assert_allclose(actual[name], expected[name], rtol=1e-6)


@pytest.mark.slow
def test_the_specs_of_the_reference_compile_and_pass(cli, reference_specs):
    assert cli("test", reference_specs).stdout.endswith(" 0 failed\n")


def test_the_reference_names_every_function_format_and_limit():
    words = set(re.findall(r"\w+", page("specs")))
    assert {*FUNCTIONS, *BUILT_IN, "mean", "logsumexp", *Format} - set(DType) - words == set()
    numbers = [value for name, value in vars(limits).items() if name.isupper() and value < 2**22]
    assert [number for number in numbers if f"{number:,}" not in page("specs")] == []


def test_the_library_page_lists_every_bundled_operator():
    listed = re.findall(r"`(\w+)`", page("library").partition("|---")[2])
    assert sorted(listed) == sorted(load_specs([OPS]).operators)


def test_every_command_is_listed():
    names = [command.name for command in app.registered_commands]
    assert [name for name in names if f"`npugen {name}" not in page("commands")] == []


def test_links_between_pages_lead_somewhere():
    for path in DOCS.glob("*.md"):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", path.read_text()):
            target = DOCS / file if file else path
            assert target.exists(), f"{path.name} links to {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            slugs = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, f"{path.name} links to {file}#{anchor}"


@pytest.mark.frameworks
def test_the_tutorial_runs_as_written(tmp_path):
    pytest.importorskip("onnxruntime")
    folder = tmp_path
    for language, text in blocks("tutorial"):
        if saved := re.match(r"# (\S+\.\w+)\n", text):
            (folder / saved[1]).write_text(text)
        elif language == "python":
            run_python(text, cwd=folder)
        else:
            folder = Path(run_shell(f"{text}pwd", folder).splitlines()[-1])
    assert (folder / "fast" / "report.html").is_file()
