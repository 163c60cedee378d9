"""What a build writes loads on glibc 2.28, the oldest that ONNX Runtime's wheel supports."""

import importlib.util
import re
import subprocess

import pytest
from formulas import spec_text
from support import require_program

SPEC = spec_text(
    "y[i] = x[i] ** x[i] % 3 + z[i] % z[0]",
    {"x": "float64 N", "z": "float32 N"},
    {"y": "float64 N"},
)


def assert_loads_on_old_glibc(built, host):
    libraries = list(built.build_folder.path.glob("[!.]*/**/*.so"))
    assert {"kernels", host} <= {x.relative_to(built.build_folder.path).parts[0] for x in libraries}
    for library in libraries:
        command = [require_program("readelf"), "--wide", "--dyn-syms", "-V", "-d", library]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        newer = [
            x for x in re.findall(r"\w*@?GLIBC_[\w.]+", text) if not is_old(x.split("GLIBC_")[1])
        ]
        assert not newer, library
        # There, these functions are not in libc itself.
        assert "dlopen" not in text or "[libdl.so.2]" in text
        assert "pthread_" not in text or "[libpthread.so.0]" in text


def is_old(version):
    return version.startswith("2.") and int(version.split(".")[1]) <= 28


def test_kernels_and_the_library_for_onnxruntime(build_text):
    assert_loads_on_old_glibc(build_text(SPEC, hosts=["onnxruntime"]), "onnxruntime")


@pytest.mark.frameworks
def test_the_library_for_tensorflow(build_text):
    if not importlib.util.find_spec("tensorflow"):
        pytest.skip("tensorflow is not installed")
    assert_loads_on_old_glibc(build_text(SPEC, hosts=["tensorflow"]), "tensorflow")
