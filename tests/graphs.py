"""Small models, and ways to fuse and run them, for the tests of graphs."""

import functools
import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT

from npugen.build.entry import interface
from npugen.codegen.fusion import render_fusion
from npugen.graph.files import load_model
from npugen.graph.fuse import fuse
from npugen.graph.lift import fold_repeats
from npugen.graph.passes import Pass
from npugen.ir import compile_program, evaluate
from npugen.resources import OPS
from npugen.runtime.dtypes import DType
from npugen.spec import load_specs, specs_from_text
from npugen.spec.fusion_check import fused_operator

_numbers = itertools.count()


def public_file(name):
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else pytest.skip(f"the public data file {name} is absent")


def download(repository, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, name)
    except Exception as error:
        pytest.skip(f"cannot download {repository}: {error}")


def imported(fusion):
    module = {}
    exec(render_fusion(fusion, "test.yaml"), module)
    return module["FUSION"]


@functools.cache
def passes_of(text, framework):
    """What a build of these specs, by default the bundled ones, would run. Nothing is compiled."""
    specs = specs_from_text(text) if text else load_specs([OPS])
    found = []
    for fusion in specs.fusions.values():
        if fusion.framework == framework:
            operator = fused_operator(fusion, specs.operators.values())
            entry = interface(operator, [column.number for column in operator.columns])
            found.append(Pass(imported(fusion), operator, specs.reducers, entry))
    return found


def fuse_file(path, output, specs=None, **options):
    graph = load_model(path)
    report = fuse(graph, passes_of(specs, graph.framework), explain=True, **options)
    graph.save(output)
    return report, graph.to_proto()


def fuse_proto(message, folder, specs=None, **options):
    """The report, and the fused model. Fusing that once more must change nothing."""
    suffix = ".onnx" if type(message).__name__ == "ModelProto" else ".pb"
    source, once, twice = (folder / f"model{next(_numbers)}{suffix}" for _ in range(3))
    source.write_bytes(message.SerializeToString())
    report, _ = fuse_file(source, once, specs, **options)
    again, _ = fuse_file(once, twice, specs, **options)
    assert not again.fused
    assert once.read_bytes() == twice.read_bytes()
    return report, type(message).FromString(once.read_bytes())


def reasons(report):
    return "\n".join(each.reason for each in report.left_alone + report.near_misses)


def onnx_model(text, opset=17, **constants):
    """A model from ONNX's text form. Constants that are no arrays are float32 or int64."""
    import onnx.parser

    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]


def session_of(model, library=None, optimized=True):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if library is not None:
        library.register_onnxruntime(options)
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    return onnxruntime.InferenceSession(source, options)


def run_onnx(model, feed, library=None):
    return session_of(model, library).run(None, feed)


def specs_of(regions, prefix):
    """The specs of lifted regions, each of which fuses only in its own places."""
    text = ""
    for k, family in enumerate(fold_repeats(regions)):
        name, places = f"{prefix}_{k}", [[*member.outputs][-1] for member in family.members]
        text += f"---\n{family.operator_spec(name, 'Lifted.')}"
        text += f"---\n{family.fusion_spec(name, only=places)}"
    return text


def survey_of(model, feed):
    """What `optimize` knows of a model in which the host merges no nodes, with no worker."""
    from npugen.graph.files.onnx import OnnxGraph
    from npugen.workflows.optimize.profiles import Profile, Step
    from npugen.workflows.optimize.runner import Session
    from npugen.workflows.optimize.survey import Run, Survey

    graph = OnnxGraph(Path("model.onnx"), model)
    host = SimpleNamespace(open=lambda model, **options: Session(model, 1, **options))
    steps = [Step(node.type, tensor, 1.0) for tensor, node in graph.producers.items()]
    return Survey(graph, host, {0: Run(feed, Profile(steps, set(graph.producers)))})


def in_float64(arrays):
    return {name: x.astype(np.float64) if x.dtype.kind == "f" else x for name, x in arrays.items()}


def reference_runner(graph, report, passes, float64=False):
    """Runs a fused ONNX graph with no build: fused nodes in NumPy, and others in ONNX Runtime."""
    from onnx import ValueInfoProto, helper, numpy_helper

    fused = {each.name: each for each in report.fused}
    passes = {each.fusion.name: each for each in passes}
    weights = {name: numpy_helper.to_array(each) for name, each in graph.initializers.items()}

    @functools.cache
    def program(node, dtypes):
        operator = passes[fused[node.name].fusion].operator
        columns = [c.in_float64() if float64 else c for c in operator.columns]
        column = next(c for c in columns if all(c.dtypes[n] == t for n, t in dtypes))
        return compile_program(operator, column)

    @functools.cache
    def session(node, dtypes):
        code = helper.np_dtype_to_tensor_dtype
        inputs = [helper.make_tensor_value_info(name, code(dtype), None) for name, dtype in dtypes]
        outputs = [ValueInfoProto(name=name) for name in node.source.output]
        alone = helper.make_graph([node.source], "alone", inputs, outputs)
        return session_of(
            helper.make_model(alone, opset_imports=graph.model.opset_import, ir_version=10)
        )

    def run(feed):
        values = in_float64(weights | feed) if float64 else weights | feed
        for node in graph.sorted_nodes():
            if node.source is None:
                operator = passes[fused[node.name].fusion].operator
                given = {
                    n: values[t] for n, t in zip(operator.inputs, node.inputs, strict=False) if t
                }
                dtypes = tuple((name, DType(x.dtype.name)) for name, x in given.items())
                inputs, attrs = operator.input_defaults | given, fused[node.name].attrs
                results = evaluate(program(node, dtypes), inputs, attrs).values()
            else:
                given = {name: values[name] for name in node.inputs if name}
                dtypes = tuple((name, x.dtype) for name, x in given.items())
                results = session(node, dtypes).run(None, given)
            values.update(zip(node.outputs, results, strict=True))
        return [values[output.name] for output in graph.model.graph.output]

    return run


def saved(message, folder):
    path = folder / ("model.onnx" if hasattr(message, "ir_version") else "model.pb")
    path.write_bytes(message.SerializeToString())
    return path


class OnnxDrawer:
    """The makings of a random graph. A value is a name and a shape."""

    def __init__(self, seed, prefix=""):
        self.random, self.prefix = np.random.default_rng(seed), prefix
        self.nodes, self.constants, self.inputs = [], [], {}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def input(self, shape):
        self.inputs[name := f"{self.prefix}in{len(self.inputs)}"] = shape
        return name, shape

    def constant(self, value, dtype=np.int64):
        from onnx import numpy_helper

        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def node(self, kind, inputs, *shapes, **attrs):
        from onnx import helper

        names = [f"{self.prefix}t{len(self.nodes)}_{k}" for k in range(len(shapes))]
        self.nodes.append(helper.make_node(kind, inputs, names, **attrs))
        return list(zip(names, shapes, strict=True))


class TensorFlowBuilder:
    """Writes a GraphDef as TensorFlow would, without TensorFlow. Each method returns the name."""

    def __init__(self):
        from tensorboard.compat.proto.graph_pb2 import GraphDef

        self.graph = GraphDef()

    def __getitem__(self, name):
        return next(node for node in self.graph.node if node.name == name)

    def node(self, name, op, *inputs, **attrs):
        node = self.graph.node.add(name=name, op=op, input=inputs)
        node.attr["T" if inputs else "dtype"].type = 1
        for key, value in attrs.items():
            setattr(node.attr[key], {bool: "b", int: "i", float: "f"}[type(value)], value)
        return name

    def source(self, name, shape, op="Placeholder"):
        attr = self[self.node(name, op)].attr["shape"]
        attr.shape.unknown_rank = shape is None
        for size in shape or ():
            attr.shape.dim.add(size=size)
        return name

    def constant(self, name, value):
        node, array = self[self.node(name, "Const")], np.asarray(value)
        is_float, tensor = array.dtype.kind == "f", node.attr["value"].tensor
        tensor.dtype = node.attr["dtype"].type = 1 if is_float else 3
        tensor.tensor_content = array.astype(np.float32 if is_float else np.int32).tobytes()
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)
        return name

    def with_constant(self, name, op, x, value, **attrs):
        return self.node(name, op, x, self.constant(f"{name}/y", value), **attrs)

    def decoder(self, scope, boxes, anchors, scales=(10.0, 10.0, 5.0, 5.0), half=2.0):
        def unpack(at, x):
            turned = self.with_constant(f"{at}/transpose", "Transpose", x, [1, 0])
            return [f"{self.node(f'{at}/unstack', 'Unpack', turned, num=4, axis=0)}:0"] + [
                f"{at}/unstack:{k}" for k in (1, 2, 3)
            ]

        def halved(name, x):
            return self.with_constant(name, "RealDiv", x, half)

        inner = f"{scope}/get_center_coordinates_and_sizes"
        corners, offsets = unpack(inner, anchors), unpack(scope, boxes)
        t = [
            self.with_constant(f"{scope}/div_{k}", "RealDiv", offset, scale)
            for k, (offset, scale) in enumerate(zip(offsets, scales, strict=True))
        ]
        low, high = [], []
        for k in (0, 1):
            side = self.node(f"{inner}/sub_{k}", "Sub", corners[k + 2], corners[k])
            middle = self.node(f"{inner}/add_{k}", "Add", corners[k], halved(f"{inner}/h{k}", side))
            growth = self.node(f"{scope}/Exp_{k}", "Exp", t[k + 2])
            size = self.node(f"{scope}/mul_{k}", "Mul", growth, side)
            shift = self.node(f"{scope}/mul_{k + 2}", "Mul", t[k], side)
            centre = self.node(f"{scope}/add_{k}", "Add", shift, middle)
            below, above = halved(f"{scope}/low_{k}", size), halved(f"{scope}/high_{k}", size)
            low.append(self.node(f"{scope}/sub_{k}", "Sub", centre, below))
            high.append(self.node(f"{scope}/add_{k + 2}", "Add", centre, above))
        stack = self.node(f"{scope}/stack", "Pack", *low, *high, N=4, axis=0)
        return self.with_constant(f"{scope}/transpose_1", "Transpose", stack, [1, 0])

    def moments(self, scope, x, axis=-1, stop_gradient=True):
        mean = self.with_constant(f"{scope}/mean", "Mean", x, [axis], keep_dims=True)
        held = self.node(f"{scope}/StopGradient", "StopGradient", mean) if stop_gradient else mean
        square = self.node(f"{scope}/SquaredDifference", "SquaredDifference", x, held)
        return mean, self.with_constant(f"{scope}/variance", "Mean", square, [axis], keep_dims=True)

    def batchnorm(self, scope, x, mean, variance, epsilon=1e-3, width=8):
        gamma, beta = (
            self.node(f"{at}/read", "Identity", self.source(at, [width], "VariableV2"))
            for at in (f"{scope}/gamma", f"{scope}/beta")
        )
        padded = self.with_constant(f"{scope}/add", "AddV2", variance, epsilon)
        gain = self.node(f"{scope}/mul", "Mul", self.node(f"{scope}/Rsqrt", "Rsqrt", padded), gamma)
        scaled = self.node(f"{scope}/mul_1", "Mul", x, gain)
        shift = self.node(
            f"{scope}/sub", "Sub", beta, self.node(f"{scope}/mul_2", "Mul", mean, gain)
        )
        return self.node(f"{scope}/add_1", "AddV2", scaled, shift)
