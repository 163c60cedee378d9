"""`npugen import` and `npugen export`."""

import json
import math
import subprocess
from pathlib import Path

import pytest
from support import ROOT, require_program

from npugen.resources import OPS
from npugen.spec import load_specs

PUBLIC = sorted((ROOT.parent / "shared" / "data" / "msopgen").glob("*.json"))
ODD = 'a "b"\n*/ {{ 1 }} é'
MESSY = {
    "Op": "../My Op",
    "note": "extra",
    "input_desc": [
        {"name": "in", "param_type": "REQUIRED", "format": "nd", "type": ["Half", "FP32"]},
        {"name": ODD, "param_type": "optional", "format": ["NCHW", "FORMAT_NHWC"], "type": "bf16"},
        {"name": "null", "type": "DT_INT32, int64"},
    ],
    "output_desc": {"name": "in", "type": ["float16", "float"]},
    "attr": [
        {"name": "lambda", "param_type": "optional", "type": "Float", "default_value": "1e-12"},
        {"name": "out", "param_type": "optional", "type": "bool", "default_value": "False"},
        {"name": "1e5", "param_type": "optional", "type": "listInt", "default_value": "{0}"},
        {"name": "floor", "param_type": "optional", "type": "float", "default_value": "-inf"},
        {"name": "axis", "param_type": "required", "type": "int", "default_value": ""},
    ],
}
# As much of Ascend's header as an exported class uses.
REGISTRY = """
#include <cstdint>
#include <vector>
namespace ge {
enum DataType {
    DT_FLOAT16, DT_BF16, DT_FLOAT, DT_DOUBLE, DT_BOOL, DT_UINT8, DT_INT16, DT_INT32, DT_INT64
};
enum Format { FORMAT_ND, FORMAT_NC, FORMAT_NCHW, FORMAT_NHWC, FORMAT_NC1HWC0 };
}
enum Option { REQUIRED, OPTIONAL, DYNAMIC };
struct Param {
    Param &ParamType(Option), &DataType(std::vector<ge::DataType>);
    Param &Format(std::vector<ge::Format>), &FormatForBinQuery(std::vector<ge::Format>);
    Param &AttrType(Option), &Int(int64_t = 0), &Float(float = 0), &Bool(bool = false);
    Param &ListInt(std::vector<int64_t> = {}), &ListFloat(std::vector<float> = {});
    Param &String(const char * = "");
};
struct OpDef {
    explicit OpDef(const char *);
    Param &Input(const char *), &Output(const char *), &Attr(const char *);
};
#define OP_ADD(type) static type instance_of_##type(#type)
"""


def imported(cli, prototype, *options, exits=0):
    Path("in.json").write_text(json.dumps(prototype, indent="\t"), encoding="utf-8-sig")
    return cli("import", "in.json", *options, exits=exits)


def exported(cli):
    return json.loads(cli("export", "--to", "msopgen").stdout)


@pytest.mark.skipif(not PUBLIC, reason="the public prototypes are not beside the project")
@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: path.stem)
def test_a_public_prototype_survives(cli, path):
    assert cli("import", path).stderr == ""
    original = json.loads(path.read_text().replace('"fp16"', '"float16"').replace("fp32", "float"))
    for attr in (attr for prototype in original for attr in prototype.get("attr", ())):
        if isinstance(attr.get("default_value"), list):
            attr["default_value"] = f"{{{str(attr['default_value'])[1:-1]}}}"
    assert exported(cli) == [{"language": "cpp", **prototype} for prototype in original]


def test_a_prototype_as_people_write_it_survives(cli):
    assert "the key `note`" in imported(cli, MESSY).stderr
    assert [str(path) for path in Path("ops").iterdir()] == ["ops/my_op.yaml"]
    operator = load_specs(["ops"]).operators["my_op"]
    assert list(operator.attr_defaults.values()) == [1e-12, False, (0,), -math.inf]
    (prototype,) = exported(cli)
    assert prototype["op"] == "../My Op"
    assert [list(t.values()) for t in prototype["input_desc"] + prototype["output_desc"]] == [
        ["in", "required", ["ND", "ND"], ["float16", "float"]],
        [ODD, "optional", ["NCHW", "NHWC"], ["bfloat16", "bfloat16"]],
        ["null", "required", ["ND", "ND"], ["int32", "int64"]],
        ["in", "required", ["ND", "ND"], ["float16", "float"]],
    ]
    assert [attr["name"] for attr in prototype["attr"]] == ["lambda", "out", "1e5", "floor", "axis"]


def tensor(name, need="required", **rows):
    return {"name": name, "param_type": need, **(rows or {"format": ["ND"], "type": ["float"]})}


def attribute(name, need, type, *default):
    return {"name": name, "param_type": need, "type": type} | dict(
        zip(["default_value"], default, strict=False)
    )


COLUMNS = {"format": ["ND", "NCHW"], "type": ["float16", "float"]}
KINDS = {
    "strings": {
        "attr": [
            attribute("mode", "optional", "string", "mean"),
            attribute("label", "optional", "string", ""),
            attribute("layout", "required", "string"),
        ]
    },
    "defaults": {
        "attr": [
            attribute("axis", "required", "int", 1),
            attribute("seed", "optional", "int"),
            attribute("pads", "optional", "list_int", "{1, 2}"),
            attribute("none", "optional", "list_int", "{}"),
            attribute("cap", "optional", "float", "INFINITY"),
            attribute("range", "optional", "list_float", "{-INFINITY, 0.5}"),
        ]
    },
    "optional output": {"output_desc": [tensor("y"), tensor("mean", "optional")]},
    "tensor lists": {
        "input_desc": [tensor("xs", "dynamic")],
        "output_desc": [tensor("ys", "dynamic")],
    },
    "lists beside columns": {
        "input_desc": [
            tensor("x", **COLUMNS),
            tensor("at", format_list=["ND"], data_type_list=["int32", "int64", "int16"]),
            tensor("w", format_list=["ND", "NHWC"], type=["float", "float"]),
        ],
        "output_desc": [tensor("y", **COLUMNS)],
    },
}


def prototype_of(kind):
    plain = {
        "op": "Mine",
        "language": "cpp",
        "input_desc": [tensor("x")],
        "output_desc": [tensor("y")],
    }
    return plain | KINDS[kind]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_prototype_survives(cli, kind):
    assert imported(cli, prototype_of(kind)).stderr == ""
    assert exported(cli) == [prototype_of(kind)]


def test_a_copied_list_is_exported_as_columns(cli):
    Path("ops").mkdir()
    Path("ops/a.yaml").write_text(
        "op: a\ninputs: {x: {shape: [], dtype_list: [int8, int16]}}\n"
        "outputs: {y: {shape: [], dtype: x}}\ncompute: y = x"
    )
    (found,) = exported(cli)
    assert [found[side][0]["type"] for side in ("input_desc", "output_desc")] == [
        ["int8", "int16"]
    ] * 2


def test_only_build_refuses_a_tensor_list(cli):
    imported(cli, prototype_of("tensor lists"))
    assert "`xs` of `mine` is a tensor list" in cli("build", exits=1).stderr
    path = Path("ops/mine.yaml")
    text = path.read_text().replace("shape: TODO", "shape: [N]")
    path.write_text(text.replace("compute: TODO", "compute: ys[i] = xs[i]"))
    cli("validate")
    assert "ParamType(DYNAMIC)" in cli("export", "--to", "opdef").stdout
    assert "`xs` of `mine` is a tensor list" in cli("build", exits=1).stderr


def test_validate_asks_for_what_is_still_to_write(cli):
    imported(
        cli,
        {
            "op": "Twice",
            "input_desc": MESSY["output_desc"],
            "output_desc": {"name": "y", "type": "half"},
        },
    )
    assert cli("validate", exits=1).stderr.count("error[unwritten]") == 3
    path = Path("ops/twice.yaml")
    text = path.read_text().replace("shape: TODO", "shape: [N]")
    path.write_text(text.replace("compute: TODO", "compute: y[i] = 2 * in_[i]"))
    cli("validate")
    assert "exists and differs" in cli("import", "in.json", exits=1).stderr
    assert "2 * in_[i]" in path.read_text()


def test_what_a_spec_cannot_express_is_reported_by_name(cli):
    tensors = [{"name": "q", "type": "int4"}]
    beyond = MESSY | {"Op": "Beyond", "attr": {"name": "mode", "type": "list_string"}}
    beyond["input_desc"] = MESSY["input_desc"] + tensors
    refused = imported(cli, [beyond, MESSY], exits=1)
    assert refused.stdout == "wrote ops/my_op.yaml\n"
    partial = imported(cli, beyond, "--partial")
    for text in (refused.stderr, partial.stderr, Path("ops/beyond.yaml").read_text()):
        assert all(f"`{name}`" in text for name in ("q", "int4", "mode", "list_string"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[{"op": "A",}]', "in.json:1:13: error[json-syntax]"),
        ("[" * 100_000, "error[json-syntax]"),
        ('{"op": "A", "op": "B"}', "same key twice"),
        ("[]", "is empty"),
        ('{"op": "A"}', "has no `output_desc`"),
        (json.dumps(MESSY).replace('"bf16"', '["bf16", "half", "half"]'), "error[column-count]"),
        (json.dumps(MESSY).replace("1e-12", "tiny"), "`tiny` is not a value of type float"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_prototype_is_refused(cli, text, words):
    Path("in.json").write_text(text)
    assert words in cli("import", "in.json", exits=1).stderr
    assert not Path("ops").exists()


def test_only_opdef_carries_a_query(cli):
    arguments = ["export", ROOT / "tests" / "specs" / "bin_query.yaml", "--op", "negate", "--to"]
    assert "no place for `format_for_bin_query`" in cli(*arguments, "msopgen").stderr
    assert (
        'this->Input("x").ParamType(REQUIRED).DataType({ge::DT_INT16,ge::DT_INT16})'
        ".Format({ge::FORMAT_NC,ge::FORMAT_ND}).FormatForBinQuery({ge::FORMAT_ND,ge::FORMAT_ND});"
    ) in "".join(cli(*arguments, "opdef").stdout.split())


def test_opdef_is_valid_cpp_whatever_the_names(cli):
    imported(cli, MESSY | {"Op": "Messy"})
    cli("export", "ops", OPS, "--to", "opdef", "-o", "ops.cpp")
    Path("register").mkdir()
    Path("register/op_def_registry.h").write_text(REGISTRY)
    subprocess.run(
        [require_program("c++"), "-fsyntax-only", "-Werror", "-I.", "ops.cpp"], check=True
    )
    imported(cli, MESSY)
    assert "cannot name an `OpDef` class" in cli("export", "--to", "opdef", exits=1).stderr
