import os
from types import SimpleNamespace

import numpy as np
import pytest

import npugen
from npugen.build import build
from npugen.spec import specs_from_text

# Compiles a file once, and after that only copies the result, so that tests can build often.
# The file `hook` lets a test make a compile fail or hang.
COMPILER = """#!/bin/bash
echo "$*" >> {log}
[ ! -e {hook} ] || . {hook}
kept={cache}/$( (echo "$*"; cat kernel.pyx) | sha256sum | cut -c-16)
[ -e "$kept" ] || {{ cc "$@" -O0 && cp binary.so "$kept.$$" && mv "$kept.$$" "$kept"; }} || exit 1
cp "$kept" binary.so
"""


def _spec(**factors):
    return "---".join(
        f"""
op: {name}
inputs: {{x: {{shape: [], dtype: int32}}}}
outputs: {{y: {{shape: [], dtype: x}}}}
compute: y = x * {factor}
"""
        for name, factor in factors.items()
    )


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch):
    """A folder to build into, with a compiler that logs. `spec(f=2)` has `f` multiply by 2."""
    cache = tmp_path_factory.getbasetemp() / "compiled"
    cache.mkdir(exist_ok=True)
    compiler, log, hook, out = (tmp_path / name for name in ("logging-cc", "log", "hook", "out"))
    compiler.write_text(COMPILER.format(log=log, hook=hook, cache=cache))
    compiler.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CC", str(compiler))
    # These tests count what the output folder spares, so the user's cache must not help.
    monkeypatch.setenv("NPUGEN_CACHE_DIR", os.devnull)
    monkeypatch.chdir(tmp_path)

    def compiles():
        """The compiler's command lines since this was last called."""
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines

    def results(lib=None):
        lib = lib or npugen.load(out)
        return {name: int(lib[name](np.int32(1))) for name in lib}

    return SimpleNamespace(
        out=out,
        compiler=compiler,
        hook=hook,
        spec=_spec,
        build=lambda text, **options: build(specs_from_text(text), out, **options),
        compiles=compiles,
        results=results,
        files=lambda: sorted(p.name.split("-")[0] + p.suffix for p in out.glob("kernels/*/*")),
    )
