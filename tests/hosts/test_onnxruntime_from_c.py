"""These need ONNX Runtime's C package, such as conda-forge's, at ONNXRUNTIME_ROOT."""

import math
import os
import re
import subprocess
from pathlib import Path

import pytest
from graphs import onnx_model
from hosts.cases import GELU, TWICE
from support import NOT_INSTALLED, run_shell

from npugen.resources import HEADERS

pytestmark = pytest.mark.frameworks
OWN_HEADER = HEADERS / "npugen" / "host" / "onnxruntime_api.h"


@pytest.fixture(scope="module")
def package():
    root = Path(os.environ.get("ONNXRUNTIME_ROOT", "/usr"))
    header = next(root.glob("include/**/onnxruntime_c_api.h"), None)
    if not header:
        pytest.skip(f"ONNX Runtime's C package {NOT_INSTALLED} at ONNXRUNTIME_ROOT")
    return header, root / "lib"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_declarations_are_those_of_the_real_header(package, tmp_path):
    text = OWN_HEADER.read_text()
    bodies = {name: body for body, name in re.findall(r"struct \{(.*?)\} (\w+);", text, re.DOTALL)}
    bodies["OrtCustomOp"] = text.split("struct OrtCustomOp {")[1]
    facts = re.findall(r"(\w+) = \d", text)
    for name, body in bodies.items():
        fields = re.findall(r"\*([A-Z]\w+)[);]", body)
        facts += [f"offsetof({name}, {field})" for field in fields]
    assert "offsetof(OrtApi, KernelContext_ParallelFor)" in facts
    lines = "".join(f'printf("{fact} %d\\n", (int){fact});\n' for fact in facts)

    def values(header):
        source = tmp_path / "facts.c"
        includes = "".join(f'#include "{name}"\n' for name in ("stddef.h", "stdio.h", header))
        source.write_text(f"{includes}int main(void) {{\n{lines}}}\n")
        output_of("cc", source, "-o", tmp_path / "facts")
        return output_of(tmp_path / "facts").splitlines()

    assert values(OWN_HEADER) == values(package[0])


def test_a_c_program_runs_a_fused_model(package, library, other_build, tmp_path):
    pytest.importorskip("onnx")
    (tmp_path / "model.onnx").write_bytes(onnx_model(GELU).SerializeToString())
    (tmp_path / "generated").symlink_to(library.build_folder.path)
    run_shell("npugen fuse model.onnx -o fused.onnx --expect 1", tmp_path)
    header, libraries = package
    program, source = tmp_path / "run_model", Path(__file__).with_name("run_model.c")
    linking = (f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime")
    output_of("cc", source, f"-I{header.parent}", *linking, "-o", program)

    builds = (other_build(*TWICE), library, library)
    paths = [each.build_folder.path / "onnxruntime" / "libnpugen_ops.so" for each in builds]
    printed = output_of(program, *paths, tmp_path / "fused.onnx")
    expected = [x / 2 * (1 + math.erf(x / math.sqrt(2))) for x in range(6)]
    assert list(map(float, printed.split())) == pytest.approx(expected, rel=1e-6)
    assert "libpython" not in output_of("ldd", program, *paths)
