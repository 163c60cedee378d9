"""Each bad spec gets its own code, the right underline, and help."""

import re

import pytest
from formulas import underlined
from support import ROOT

from npugen.workflows.validate import validate

GOOD = """\
op: f
inputs:
  x: {shape: [M, N], dtype: float32}
  ids: {shape: [M], dtype: int32}
outputs:
  y: {shape: [M, N], dtype: x}
attrs:
  k: {type: int, default: 1}
compute: |
  y[i, j] = x[i, j]
"""
X = "{shape: [M, N], dtype: float32}"
HUGE = "0x" + "f" * 5000
REDUCER = "op: f", "reducer: r\nstate: [s]\nidentity: s = 0\ncombine: s = a.s + b.s\n---\nop: f"


def x_with(keys):
    return X, f"{{shape: [M, N], {keys}}}"


def formula(*lines):
    return "y[i, j] = x[i, j]", "\n  ".join(lines)


def value(expression):
    return formula(f"y[i, j] = {expression}")


def key(line):
    return "op: f", f"op: f\n{line}"


def reducer(old, new):
    return REDUCER[0], REDUCER[1].replace(old, new)


def fusion(graph, result="type: F"):
    spec = f"fusion: g\nframework: onnx\ngraph: {graph}\nresult: {{{result}}}"
    return "op: f", f"{spec}\n---\nop: f"


# The edit to the good spec, the code, the underlined text, and a part of the message or the help.
CASES = [
    (("op: f", "opp: f"), "not-a-spec", "opp: f", "did you mean `op`"),
    (key("reducer: r"), "not-a-spec", "reducer", "`---`"),
    (("op: f", "op: my-op"), "bad-value", "my-op", "starts with a letter"),
    (("op: f", 'op: "f\\n"'), "bad-value", '"f\\n"', "starts with a letter"),
    (("op: f", "op: lambda"), "reserved-name", "lambda", "keyword"),
    (key("version: 2"), "bad-value", "2", "reads version 1"),
    (key("op: g"), "duplicate-key", "op", ":1:1"),
    (("outputs:", "output:"), "unknown-key", "output", "did you mean `outputs`"),
    (("  ids", "\tids"), "yaml-syntax", "\t", "spaces"),
    (key("doc: !!python/object/apply:os.system [id]"),
     "yaml-tag", "!!python/object/apply:os.system [", "no meaning"),
    (key("doc: &a [*a]"), "yaml-syntax", "*a", "anchor"),
    (key("doc: \x07"), "encoding", "\x07", "U+0007"),
    (("[M], dtype", "[ids[0]], dtype"), "yaml-syntax", "[", "quote"),
    (("[M, N], dtype: x", "[max(M, 1), N], dtype: x"), "split-by-comma", "max(M", "quote"),
    (x_with("dtype: float32, float16"), "unknown-key", "float16", "comma"),
    (x_with("dtype: float32, optional: yes"), "wrong-type", "yes", "`true`"),
    (x_with("dtype: Float32"), "unknown-dtype", "Float32", "did you mean `float32`"),
    (x_with("dtype: [float32, fp16]"), "unknown-dtype", "fp16", "did you mean `float16`"),
    (x_with("dtype: float32, format: nchw"), "unknown-format", "nchw", "did you mean `NCHW`"),
    (x_with("dtype: x"), "table-cycle", "x", "circle"),
    (x_with("format: ND"), "missing-key", "x", "`dtype`"),
    (x_with("dtype: [float32, float16], format: [ND]"), "column-count", "[ND]", "2 columns"),
    (x_with("dtype: int8, dtype_list: [int8]"), "conflicting-keys", "dtype_list", "both"),
    (x_with("dtype: float32, format: NHWC"), "format-rank", "NHWC", "exactly 4"),
    (x_with("dtype: int8, format: [ND, NC], format_for_bin_query: [ND]"),
     "query-length", "[ND]", "has 2"),
    (x_with("dtype: int8, scalar: true, format_for_bin_query: [ND]"),
     "query-on-scalar", "format_for_bin_query", "a number"),
    (x_with("dtype: int8, scalar_list: true, dtype_for_bin_query: [int8]"),
     "query-on-scalar-list", "dtype_for_bin_query", "a list"),
    (x_with("dtype: int8, value_depend: true, format_for_bin_query: [ND]"),
     "query-on-value-depend", "format_for_bin_query", "values"),
    (x_with("dtype: int8, optional: true, default: 0.5"), "bad-default", "0.5", "int8"),
    (x_with("dtype: float32, optional: true"), "unbound-size", "N", "not optional"),
    (x_with("dtype: float32, sample: {range: [0, V]}"), "unknown-name", "V", "shape"),
    (("[M, N], dtype: float32", "[M, n], dtype: float32"), "unknown-name", "n", "capitalise"),
    (("[M, N], dtype: float32", "[M, N * N], dtype: float32"), "unbound-size", "N * N", "`2 * S`"),
    (("[M, N], dtype: float32", "[M, ...], dtype: float32"), "bad-shape", "...", "first"),
    (("[M, N], dtype: x", "[M, N / 2], dtype: x"), "type-mismatch", "N / 2", "`//`"),
    (("[M, N], dtype: x", '[M, "ids[0]"], dtype: x'), "not-value-depend", "ids", "value_depend"),
    (("[M, N], dtype: x", "TODO, dtype: x"), "unwritten", "TODO", "still to be written"),
    (("  ids:", "  out:"), "reserved-name", "out", "reserved"),
    (("  ids:", "  my ids:"), "bad-name", "my ids", "letters"),
    (("  k:", "  x:"), "duplicate-name", "x", "already"),
    (("default: 1", "default: 1.5"), "bad-default", "1.5", "type int"),
    (("default: 1", "default: 1, minimum: 2"), "bad-default", "1", "minimum"),
    (("{type: int", "{type: integer"), "bad-value", "integer", "list_int"),
    (("{type: int", "{type: enum"), "bad-value", "enum", "string"),
    (x_with("dtype: int8, list: true"), "not-supported", "list", "tensor lists"),
    (value("sum(1 for n in x.shape[k])"), "unsupported-syntax", "x.shape[k]", "size"),
    (key("requires: [N % k]"), "type-mismatch", "N % k", "condition"),
    (key("schedule: y.split(j, factor=4)"), "bad-statement", "y.split(j, factor=4)", "positional"),
    (key("examples: [{inputs: {x: [[1]]}, outputs: {y: [[1]]}}]"),
     "bad-example", "{x: [[1]]}", "`ids`"),
    (key("examples: [{inputs: {x: [[1], []], ids: [0]}, outputs: {y: 1}}]"),
     "bad-example", "[[1], []]", "equally long"),
    (("compute: |", "compute: >\n  t[i, j] = x[i, j]"), "syntax", "y", "`|`"),
    (value("x[i, j] +"), "syntax", "+", "Python syntax"),
    (value("exq(x[i, j])"), "unknown-function", "exq", "choose from"),
    (value("np.exp(x[i, j])"), "unsupported-syntax", "np.exp", "bare names"),
    (value("__import__('os')"), "unknown-function", "__import__", "choose from"),
    (value("1 + 'é' + x[i, j]"), "unsupported-syntax", "'é'", "not part"),
    (value("μ"), "bad-name", "μ", "ASCII"),
    (value("idz[i]"), "unknown-name", "idz", "did you mean `ids`"),
    (value("x[i, m]"), "unknown-name", "m", "did you mean `M`"),
    (value("x[i]"), "rank-mismatch", "x[i]", "`x[i, j]`"),
    (value("x[i, 1:]"), "unsupported-syntax", "1:", "index"),
    (value("x[i, x[i, j]]"), "type-mismatch", "x[i, j]", "integer"),
    (value("x[i, -1]"), "out-of-range", "x[i, -1]", "do not wrap"),
    (value("x[i, j] ^ 2"), "type-mismatch", "x[i, j] ^ 2", "`**`"),
    (value("ids[i] + 2**40"), "literal-overflow", "ids[i] + 2**40", "int32"),
    (value("ids[i] + (0 if i else 1 if j else 2**40)"),
     "literal-overflow", "ids[i] + (0 if i else 1 if j else 2**40)", "int32"),
    (value("9**9**9"), "literal-overflow", "9**9**9", "too large"),
    (value("clip(x[i, j], 0)"), "arguments", "clip(x[i, j], 0)", "3 positional"),
    (value("sum(x, axis=k)"), "arguments", "sum(x, axis=k)", "for"),
    (value("sun(x[i, n] for n in N)"), "unknown-reducer", "sun", "choose from sum"),
    (formula("y[i, k] = 0"), "duplicate-name", "k", "attribute"),
    (formula("t[i, 0], t[i] = 0, ids[i]"), "rank-mismatch", "t[i]", "other axes"),
    (value("argmax(x[i, n] for n in N)"), "value-count", "argmax(x[i, n] for n in N)", "pairs"),
    (value("y[i, j - 1] + x[i, j]"), "out-of-range", "y[i, j - 1]", "if"),
    (formula("y[i, 0] = 0", "y[i, j] = y[i, j - 1]"), "reassigned", "y[i, j]", "if"),
    (formula("y[ids[i], j] += 1"), "unassigned", "y[ids[i], j]", "in full"),
    (formula("y[ids[i], j] = 1"), "unassigned", "y[ids[i], j]", "in full"),
    (formula("import os"), "bad-statement", "import os", "one assignment"),
    (formula("x[i, j] = 0"), "bad-target", "x[i, j]", "caller"),
    (formula("y[i, i] = 0"), "bad-target", "y[i, i]", "twice"),
    (formula("y[i, j], t[i] = 0, 0"), "bad-target", "t[i]", "same indices"),
    (formula("y[i, j], t[i, j] = 0"), "value-count", "y[i, j], t[i, j] = 0", "2 on the left"),
    (formula("y[i, j] = 0", "y = x[i, 0]"), "rank-mismatch", "y", "`y[i, j]`"),
    (formula("y[i, 0] = 0"), "unassigned", "y[i, 0]", "`y[:, 1]`"),
    (formula("z[i, j] = x[i, j]"), "unassigned", "y", "never assigned"),
    (formula("y[i, j] = t[i]", "t[i] = ids[i]"), "unassigned", "t", "earlier line"),
    (formula("t[i] = i", "y[i, j] = t[i]"), "unknown-extent", "t[i]", "locals"),
    (reducer("reducer: r", "reducer: sum"), "reserved-name", "sum", "built into"),
    (reducer("b.s", "b.z"), "unknown-name", "b.z", "no `z`"),
    (reducer("identity: s", "identity: t"), "unassigned", "identity", "`s`"),
    (reducer("b.s", "-b.s\nlaws: [associative]"), "false-law", "associative", "folding"),
    (fusion("y = Mul(x, ids, mode='éé', by=idz)"), "unknown-name", "idz", "did you mean `ids`"),
    (fusion(f"y = Mul(x, ids, {HUGE})"), "bad-pattern", HUGE, "as a float"),
    (fusion("y = Mul(x, ids)", "type: F, attrs: {k: 1e30}"), "bad-value", "1e30", "type int"),
]  # fmt: skip


@pytest.fixture
def check(tmp_path):
    def diagnostics(text, name="spec.yaml"):
        (tmp_path / name).write_text(text)
        return validate([tmp_path]).diagnostics

    return diagnostics


@pytest.mark.parametrize(("edit", "code", "text", "words"), CASES, ids=[case[1] for case in CASES])
def test_a_fault_is_named_underlined_and_explained(check, edit, code, text, words):
    assert edit[0] in GOOD
    found = check(GOOD.replace(*edit, 1))
    assert (code, text) in [(each.code, underlined(each)) for each in found]
    assert len(found) == 1 or code.startswith("query-on")
    assert words in " ".join(f"{each.message} {each.help}" for each in found)


def test_the_good_spec_is_good(check):
    assert check(GOOD) == ()


def test_an_axis_that_only_the_kernel_can_size_is_no_fault(check):
    lines = formula("levels = int64(ceil(log2(N)))", "y[i, j] = max(x[i, n] for n in levels)")
    assert check(GOOD.replace(*lines)) == ()


@pytest.mark.parametrize("guard", ["float16(k) > 0", "uint64(k) < 2**63", "x[0, 0] > 0"])
def test_a_guard_that_only_the_kernel_can_evaluate_is_no_fault(check, guard):
    text = GOOD.replace("float32", "float16, value_depend: true")
    assert check(text.replace(*value(f"max(x[i, n] for n in N) if {guard} else 0"))) == ()


def test_all_faults_come_in_one_run_and_none_follows_from_another(check):
    check(REDUCER[1].replace("state", "states").removesuffix("---\nop: f"), "a.yaml")
    check(GOOD.replace(*value("r(x[i, n] for n in N)")).replace("op: f", "op: g"), "b.yaml")
    lines = formula("t[i] = idz[i]", "u[i] = exq(ids[i])", "y[i, j] = t[i] + u[i]")
    found = check(GOOD.replace(*lines).replace("float32", "[float32, float16]"), "c.yaml")
    assert list(map(underlined, found)) == ["states", "idz", "exq"]


def test_a_fault_of_one_column_names_it(check):
    (found,) = check(GOOD.replace("float32", "[int32, float16]").replace(*value("x[i, j] & 1")))
    assert "in column 2 (x: float16" in found.message


def test_an_index_that_must_overrun_gets_a_warning(check):
    (found,) = check(GOOD.replace(*value("x[i, j + 1] + (x[i, j - 1] if j else 0)")))
    assert (found.severity, underlined(found)) == ("warning", "x[i, j + 1]")


def test_operators_may_not_share_a_name_or_a_node_type(check):
    assert [found.code for found in check(f"{GOOD}---\n{GOOD}")] == ["duplicate-name"]
    (found,) = check(f"{GOOD}---\n{GOOD.replace('op: f', 'op: F')}")
    assert "both `F` in onnx" in found.message


def test_a_reducer_with_a_built_in_name_is_not_passed_over(check):
    own = GOOD.replace(*reducer("reducer: r", "reducer: sum"))
    (found,) = check(own.replace(*value("sum(x[i, n] for n in N)")))
    assert (found.code, found.span.line) == ("reserved-name", 1)


def test_every_code_is_in_the_manual():
    source = "".join(path.read_text() for path in (ROOT / "toolchain").rglob("*.py"))
    codes = set(re.findall(r'\b(?:error|warning|Diagnostic)\(\s*"([a-z-]+)",', source))
    manual = (ROOT / "docs" / "errors.md").read_text()
    assert {
        code for code in codes | {case[1] for case in CASES} if f"`{code}`" not in manual
    } == set()
