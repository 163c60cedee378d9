import ctypes
from pathlib import Path
from types import SimpleNamespace

import pytest

from npugen.build.entry import interface
from npugen.build.signature import describe
from npugen.ir import plan_binaries
from npugen.runtime.operators import Operator
from npugen.spec import specs_from_text


@pytest.fixture(scope="session")
def lib(build_text):
    return build_text(Path(__file__).with_name("specs.yaml").read_text())


class AbiTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int64),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(AbiTensor), *[ctypes.c_void_p] * 4)


@pytest.fixture(scope="session")
def spy():
    """`spy(text)` is the operator with a kernel that only notes its tensors, in `.seen`."""

    def make(text):
        (spec,) = specs_from_text(text).operators.values()
        plan = plan_binaries(spec)
        binaries = {
            str(number): {
                "signature": describe(spec, program),
                "files": {"": {"path": f"{number}"}},
            }
            for number, program in plan.built.items()
        }

        @KERNEL
        def kernel(tensors, *_):
            operator.seen = [
                SimpleNamespace(data=t.data, sizes=t.sizes[: t.rank], strides=t.strides[: t.rank])
                for t in tensors[: len(spec.tensors)]
            ]
            return 0

        folder = SimpleNamespace(path=Path(), target="")
        folder.kernel_address = lambda record: ctypes.cast(kernel, ctypes.c_void_p).value
        operator = Operator(folder, interface(spec, plan.binaries) | {"binaries": binaries})
        return operator

    return make
