"""ONNX's own cases for its node types, as models that `extract` can take."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from graphs import run_onnx
from onnx.backend.test.loader import load_model_tests

from npugen.graph.nodes.table import node_table
from npugen.runtime.dtypes import DType

NO_ARITHMETIC = {
    "control flow": "If Loop Scan",
    "sequences": """ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase
        SequenceInsert SequenceLength SequenceMap SplitToSequence""",
    "optionals": "Optional OptionalGetElement OptionalHasElement",
    "strings": "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer",
    "image decoding": "ImageDecoder",
    "random draws": """Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike""",
    "constants": "Constant ConstantOfShape",
    "windows": "BlackmanWindow HammingWindow HannWindow",
    "shapes": "Shape Size",
}
ARITHMETIC = {each.name for each in onnx.defs.get_all_schemas() if not each.domain} - {
    name for names in NO_ARITHMETIC.values() for name in names.split()
}
# ONNX Runtime counts no tap beyond the padding, and ONNX's reference does. The host wins.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


@dataclass
class NodeCase:
    name: str
    kind: str
    model: onnx.ModelProto
    feed: dict
    expected: list
    rtol: float
    atol: float


@functools.cache
def node_cases():
    """Those of one node, with tensors of npugen's dtypes. Axes and shapes become initializers."""
    with warnings.catch_warnings(action="ignore"):
        loaded = load_model_tests(kind="node")
    cases = []
    for case in loaded:
        model, (node, *others) = onnx.ModelProto(), case.model.graph.node
        model.CopyFrom(case.model)
        graph = model.graph
        if others or node.op_type not in ARITHMETIC:
            continue
        if not all(each.type.HasField("tensor_type") for each in (*graph.input, *graph.output)):
            continue
        inputs, outputs = (
            [onnx.numpy_helper.to_array(x) if hasattr(x, "dims") else np.asarray(x) for x in side]
            for side in case.data_sets[0]
        )
        if not {x.dtype.name for x in inputs + outputs} <= {dtype.value for dtype in DType}:
            continue
        feed = {info.name: x for info, x in zip(graph.input, inputs, strict=True)}
        entry = node_table("onnx", model.opset_import[0].version).get(node.op_type)
        ports = entry.port_names(len(node.input)) if entry else []
        for tensor, port in zip(node.input, ports, strict=False):
            if tensor and port in entry.static:
                graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(tensor), tensor))
                graph.input.remove(next(info for info in graph.input if info.name == tensor))
        model.ir_version = max(model.ir_version, 4)
        name = case.name.removeprefix("test_")
        outputs = run_onnx(model, feed) if case.name in DISPUTED else outputs
        cases.append(NodeCase(name, node.op_type, model, feed, outputs, case.rtol, case.atol))
    return cases
