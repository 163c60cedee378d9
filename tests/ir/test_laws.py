import pytest
from formulas import program, underlined

from npugen.ir.laws import check_uncalled
from npugen.resources import OPS
from npugen.spec import Report, SpecError, specs_from_text

BOTH = "associative, commutative"


def reducer(state, identity, combine, laws):
    blocks = f'identity: "{identity}", combine: "{combine}"'
    return f"{{reducer: r, state: [{state}], {blocks}, laws: [{laws}]}}"


def call(text, values="x[k]", dtype="float32"):
    return program(
        f"y = r({values} for k in N){'[0]' * (',' in values)}",
        {"x": f"{dtype} N"},
        {"y": "float32"},
        before=text,
    )


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
def test_subtraction_is_refused_with_a_counterexample(dtype):
    with pytest.raises(SpecError) as raised:
        call(reducer("s", "s = 0", "s = a.s - b.s", "associative"), dtype=dtype)
    (found,) = raised.value.diagnostics
    assert (found.code, underlined(found)) == ("false-law", "associative")
    a, b = map(int, found.message.split("[")[1].split("]")[0].split(","))
    assert (
        f"gives {-a - b}, but merging the folds of [{a}] and [{b}] gives {b - a}" in found.message
    )


@pytest.mark.parametrize(
    ("text", "values", "dtype", "law"),
    [
        (reducer("s", "s = 1", "s = a.s + b.s", BOTH), "x[k]", "float32", "associative"),
        (reducer("s", "s = 0", "s = a.s + b.s * b.s", BOTH), "x[k]", "float32", "associative"),
        (
            reducer("s", "s = 0", "s = a.s + b.s * 1.0000001", BOTH),
            "x[k]",
            "float32",
            "associative",
        ),
        (reducer("s", "s = 0", "s = b.s", BOTH), "x[k]", "int32", "commutative"),
        (
            reducer("s", "s = 0", "s = (a.s + b.s) / 2", "commutative"),
            "x[k]",
            "float32",
            "commutative",
        ),
        (reducer("s", "s = 0", "s = min(a.s + b.s, 32767)", BOTH), "x[k]", "int16", "associative"),
        (
            reducer("s", "s = 0", "s = a.s - b.s", BOTH),
            "log(x[k] - 5000)",
            "float32",
            "associative",
        ),
        (
            reducer(
                "i, v", "i, v = -1, lowest", "i, v = (a.i, a.v) if a.v >= b.v else (b.i, b.v)", BOTH
            ),
            "(k, x[k])",
            "float32",
            "commutative",
        ),
    ],
)
def test_a_false_law_is_refused(text, values, dtype, law):
    with pytest.raises(SpecError, match=f"`r` is not {law}: folding"):
        call(text, values, dtype)


@pytest.mark.parametrize(
    ("text", "values", "dtype"),
    [
        (reducer("s", "s = 0", "s = a.s - b.s", ""), "x[k]", "float32"),
        (reducer("s", "s = 0", "s = a.s ^ b.s", BOTH), "x[k]", "uint32"),
        (reducer("s", "s = 0", "s = min(a.s + b.s, 255)", BOTH), "x[k]", "uint8"),
        (reducer("s", "s = 0", "s = min(a.s + b.s, 9)", BOTH), "abs(x[k])", "float32"),
        (reducer("s", "s = 0", "s = (a.s + b.s) * 0.1 * 10", BOTH), "x[k]", "float16"),
        (reducer("s", "s = 0", "s = sqrt(a.s ** 2 + b.s ** 2)", BOTH), "x[k]", "float32"),
        (reducer("s", "s = False", "s = a.s or b.s", BOTH), "x[k] > 0", "float32"),
        (
            reducer("h, p", "h, p = 0, 1", "h, p = a.h * b.p + b.h, a.p * b.p", "associative"),
            "(x[k], 31)",
            "int64",
        ),
        (
            reducer(
                "m, s",
                "m, s = lowest, 0",
                "m = max(a.m, b.m); s = a.s * exp(a.m - m) + b.s * exp(b.m - m)",
                BOTH,
            ),
            "(x[k], 1.0)",
            "float32",
        ),
    ],
)
def test_a_true_law_is_accepted(text, values, dtype):
    assert call(text, values, dtype).stages


@pytest.mark.parametrize("cap", [32767, 10**6, 2**30])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_sum_that_saturates_far_out_is_lawful_only_without_signs(cap, dtype):
    capped = reducer("s", "s = 0", f"s = clip(a.s + b.s, -{cap}, {cap})", BOTH)
    assert call(capped, "abs(x[k])", dtype).stages
    with pytest.raises(SpecError, match="not associative"):
        call(capped, "x[k]", dtype)


def test_a_law_need_hold_only_for_what_passes_the_filter():
    capped = reducer("s", "s = 0", "s = min(a.s + b.s, 9)", BOTH)
    tensors = {"x": "float32 N"}, {"y": "float32"}
    assert program("y = r(x[k] for k in N if x[k] > 0)", *tensors, before=capped).stages
    with pytest.raises(SpecError, match="not associative"):
        program("y = r(x[k] for k in N if x[k] != 0)", *tensors, before=capped)


def uncalled(text):
    report = Report()
    for spec in specs_from_text(text).reducers.values():
        check_uncalled(spec, report)
    return [(found.severity, found.code) for found in report.diagnostics]


def test_a_reducer_that_nothing_calls_is_checked_too():
    assert uncalled(reducer("s", "s = 0", "s = a.s - b.s", BOTH)) == [("error", "false-law")]
    assert uncalled(reducer("s", "s = 0", "s = a.t", BOTH)) == [("error", "unknown-name")]
    assert uncalled(reducer("s", "s = 0", "s = a.s | b.s", BOTH)) == []
    assert uncalled((OPS / "mean_var.yaml").read_text()) == []
