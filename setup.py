"""What pyproject.toml cannot say: the extension, and the data folders of a wheel."""

import platform
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py

DATA_FOLDERS = ("ops", "schemas", "templates")
HEADERS = Path("templates/include/npugen")


class BuildWithData(build_py):
    def run(self) -> None:
        super().run()
        for folder in () if self.editable_mode else DATA_FOLDERS:
            self.copy_tree(folder, str(Path(self.build_lib, "npugen", folder)))


native = Extension(
    "npugen.runtime._native",
    ["toolchain/npugen/runtime/_native.pyx"],
    depends=[
        str(path) for path in (HEADERS / "abi.h", HEADERS / "glibc.h", *HEADERS.glob("host/*.h"))
    ],
    include_dirs=[str(HEADERS.parent), numpy.get_include()],
    define_macros=[
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        # Without this, NumPy 2.0's headers hide the memory handlers.
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ],
    extra_compile_args=["-O2", "-g0", "-fno-plt", "-ffp-contract=off"],
    libraries=["m", "pthread"],
    # Before glibc 2.34 this holds functions that a newer one links to libc itself: see glibc.h.
    extra_link_args=["-Wl,--no-as-needed,-l:libpthread.so.0"] * (platform.libc_ver()[0] == "glibc"),
)

setup(
    package_dir={"": "toolchain"},
    packages=find_packages("toolchain"),
    package_data={"npugen": ["py.typed"], "npugen.runtime": ["*.pyi"], "": ["*.yaml"]},
    include_package_data=False,
    ext_modules=cythonize([native], build_dir="build/cython"),
    cmdclass={"build_py": BuildWithData},
)
