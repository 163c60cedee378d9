"""ONNX Runtime sessions for models that call npugen's operators."""

import pytest

from npugen.hosts.columns import bits_attrs


def session_for(model, *libraries, threads=2):
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    for library in libraries:
        library.register_onnxruntime(options)
    model.opset_import.add(domain="npugen", version=1)
    return ort.InferenceSession(model.SerializeToString(), options)


def one_node(lib, case, exactly=False, outputs=()):
    """A session for the case's call, whose inputs have unknown ranks, and its feed."""
    entry, helper = (
        lib.build_folder.manifest["operators"][case.op],
        pytest.importorskip("onnx").helper,
    )
    names = ["" if array is None else f"in{k}" for k, array in enumerate(case.inputs)]
    feed = {name: array for name, array in zip(names, case.inputs, strict=True) if name}
    outputs = outputs or [spec["name"] for spec in entry["outputs"]]
    attrs = case.attrs | (bits_attrs(entry, case.attrs) if exactly else {})
    node = helper.make_node(entry["origin"]["onnx"], names, outputs, domain="npugen", **attrs)
    graph = helper.make_graph(
        [node],
        "one",
        [helper.make_tensor_value_info(n, element_type(array), None) for n, array in feed.items()],
        list(map(helper.make_empty_tensor_value_info, filter(None, outputs))),
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    return session_for(model, lib), feed


def element_type(array):
    return pytest.importorskip("onnx").helper.np_dtype_to_tensor_dtype(array.dtype)
