"""The README's example runs."""

from pathlib import Path

from support import recipe, run_python


def test_the_first_example_runs(cli):
    Path("ops").mkdir()
    Path("ops/rms_norm.yaml").write_text(recipe("../README.md", "yaml"))
    cli(*recipe("../README.md", "sh").split()[1:])
    assert run_python(recipe("../README.md", "python") + "print(y.round(4).mean())") == "1.0\n"
