"""An illegal schedule is refused at its line, with the legal choices."""

import pytest
from formulas import program, underlined

from npugen.lower import check_schedule
from npugen.spec import SpecError

FORMULA = """
    b0[i, j], b1[i, j] = x[i, j] + 2, x[i, j] * 3
    total[i] = sum(b0[i, k] * b1[i, k] for k in N)
    where[i], best[i] = argmax((k * M + m, b0[m, k] - x[i, k]) for k in N for m in M)
    y[i, j] = b1[i, j] / total[i] + best[i] + where[i]
"""
SIMPLE = "b0[i, j], b1[i, j] = x[i, j] + 2, x[i, j] * 3\ny[i, j] = b0[i, j] + b1[i, j]"
TENSORS = {"x": "float32 M, N"}, {"y": "float32 M, N"}


def refusal(schedule, formula=FORMULA):
    with pytest.raises(SpecError) as caught:
        check_schedule(program(formula, *TENSORS, schedule=schedule))
    (found,) = caught.value.diagnostics
    return found


@pytest.mark.parametrize(
    ("schedule", "problem", "help"),
    [
        ("y.vectorize(k)", "`y` has no loop `k`", "`i`, `j`"),
        ("y.split(i, a, a, 4)", "both new loops have one name", "differently"),
        ("y.split(i, j, a, 4)", "there is a loop `j` already", "another name"),
        ("y.split(i, a, b, 0)", "the factor is 0", "use 1 to"),
        ("y.fuse(j, i, f)", "the next one inside", "`i, j`"),
        ("y.reorder(i, i)", "named twice", "once"),
        ("y.unroll(j)", "a fixed extent", "none"),
        ("total.parallel(k)", "independent iterations", "`i`"),
        ("where.reorder(m, k)", "depends on the order", "`k`, `m`"),
        ("y.vectorize(i)\ny.vectorize(j)", "inside the vectorised loop `i`", "remove one"),
        ("y.vectorize(j)\ny.split(j, a, b, 4)", "already vectorised", "split and fuse first"),
        ("y.compute_inline()", "the output `y`", "compute_root()"),
        ("b0.compute_inline()\nb1.split(i, a, b, 2)", "is inlined", "remove this line"),
        ("b0.compute_root()\nb1.compute_inline()", "conflicts with `compute_root`", "`b0`, `b1`"),
        ("b0.reorder(j, i)\nb1.reorder(i, j)", "conflicts with `reorder`", "`b0`, `b1`"),
    ],
)
def test_an_illegal_directive_is_refused(schedule, problem, help):
    found = refusal(schedule)
    assert found.code == "illegal-schedule"
    assert problem in found.message
    assert help in found.help
    assert underlined(found) in schedule


def test_compute_at_lists_the_loops_around_all_the_readers():
    found = refusal("b0.compute_at(y, k)", SIMPLE)
    assert "`compute_at(y, i)`, `compute_at(y, j)`, `compute_root()`" in found.help


def test_compute_at_is_refused_where_a_reader_would_be_left_outside():
    found = refusal("total.compute_root()\nb0.compute_at(y, i)")
    assert "around all the reads of `b0`" in found.message
    assert "compute_at" not in found.help


def test_a_directive_may_be_repeated_for_a_sibling():
    schedule = "b0.compute_at(y, i)\nb1.compute_at(y, i)"
    assert check_schedule(program(SIMPLE, *TENSORS, schedule=schedule)) is None


def test_compute_at_is_refused_before_an_output_that_a_subscript_reads():
    formula = "t[i, j] = x[i, j] + 1\nat[i, j] = t[i, j]\ny[i, j] = x[i, at[i, j]] + t[i, j]"
    outputs = {"at": "int32 M, N", "y": "float32 M, N"}
    with pytest.raises(SpecError, match="around all the reads of `t`"):
        check_schedule(program(formula, TENSORS[0], outputs, schedule="t.compute_at(y, i)"))
