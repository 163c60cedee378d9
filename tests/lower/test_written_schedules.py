"""A schedule that is written out: as `lower --schedule` prints it, or by hand."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from formulas import program, spec_text, underlined
from kernels.idioms import IDIOMS, check_idiom
from lower.schedules import PLAIN_GENERAL
from support import ROOT

from npugen.codegen.kernel import render_kernel
from npugen.ir import compile_program, plan_binaries
from npugen.ir.expr import TRUE
from npugen.lower import check_schedule, lower
from npugen.lower.printer import format_plan
from npugen.lower.variants import plan_variants
from npugen.resources import OPS
from npugen.runtime.targets import TARGETS
from npugen.spec import SpecError, load_specs
from npugen.spec.source import Text

SPECS = load_specs([OPS, ROOT / "benchmarks" / "specs"])
QUICK = ("softmax", "staged", "decode_bbox_v2", "sobel")
AVX512 = TARGETS["x86-64-v4"]
TWO_STAGES = (
    "t[i] = sum(x[i, k] for k in N)\ny[i, j] = x[i, j] * t[i] + exp(x[0, j])",
    {"x": "float32 M, N"},
    {"y": "float32 M, N"},
)


def code(kernel, target):
    """Without the comments that say what each variant is for."""
    return re.sub(r"For .*", "", render_kernel(kernel, target, "spec"))


def schedule_of(text, spec=TWO_STAGES):
    return lower(program(*spec, schedule=text), AVX512).schedule()


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in SPECS.operators]
)
def test_a_printed_schedule_makes_the_same_kernel(name):
    operator, target = SPECS.operators[name], TARGETS[f"x86-64-v{3 + len(name) % 2}"]
    compiled = functools.partial(
        compile_program, column=operator.columns[0], reducers=SPECS.reducers
    )
    chosen = lower(compiled(operator), target)
    again = lower(compiled(replace(operator, schedule=Text(chosen.schedule()))), target)
    assert again.schedule() == chosen.schedule()
    assert code(again, target) == code(chosen, target)


def test_a_variant_gets_nothing_but_its_directives():
    text = 'with variant(general, target="x86-64-v4"):\n    vectorize(j, predicated=True)'
    assert schedule_of(text) == text


def test_a_block_takes_the_place_of_the_usual_variant_of_its_name():
    block = 'with variant(main, target="x86-64-v4"):\n    y.split(j, a, b, 8)\n    parallel(i)\n'
    usual, mixed = (re.split("(?m)^(?=with)", schedule_of(x)) for x in ("", block))
    assert mixed == [block if x.startswith("with variant(main") else x for x in usual]


@pytest.mark.parametrize("where", ['target="x86-64-v3"', "column=2"])
def test_a_block_for_another_target_or_column_is_left_out(where):
    assert schedule_of(f"with variant(main, {where}):\n    pass") == schedule_of("")


def test_the_levels_may_come_in_any_order():
    lines = ["    parallel(i)", "    vectorize(k)", "    specialize(N, 64)"]
    forward, backward = ("\n".join(["with variant(main):", *x]) for x in (lines, lines[::-1]))
    assert schedule_of(forward) == schedule_of(backward)


@pytest.mark.parametrize(
    "kept",
    ["hoist(y, exp)", "collapse(a, 0)", "interleave(i, 4, shift)", "rfactor(s, sum)"],
)
def test_a_directive_leaves_the_other_stages_their_optimisations(kept):
    formula = """
        t[m] = u[m] + 1
        y[i, j] = (x[i, j] + x[i + 1, j] + x[i + 2, j]) * exp(x[0, j])
        s = sum(a[p, q] for p in P for q in Q)
    """
    inputs = {"u": "float32 L", "x": "float32 M + 2, N", "a": "float32 P, Q"}
    spec = formula, inputs, {"t": "float32 L", "y": "float32 M, N", "s": "float32"}
    assert kept in schedule_of("t.split(m, a, b, 8)", spec)


@pytest.mark.parametrize(
    ("line", "problem", "help"),
    [
        ("vectorise(j)", "no such directive", "did you mean `vectorize`?"),
        ("vectorize()", "not its arguments", "`vectorize(loop, copies=1, predicated=False)`"),
        ("vectorize(q)", "does not apply", "`i`, `k`, `i[1]`, `j`"),
        ("vectorize(j, copies=0)", "does not apply", "`copies` to be from 1 to 16"),
        ("vectorize(j, copies=many)", "does not apply", "of type int"),
        ("parallel(k)", "does not apply", "independent elements"),
        ("unroll(j)", "does not apply", "a fixed extent"),
        ("block_scan(t, 8)", "does not apply", "over `range(t)`"),
        ("inline(y)", "does not apply", "local stage"),
        ("reorder(i, k)", "does not apply", "independent loops"),
        ("compute_with(k, j)", "does not apply", "beside"),
        ("assume(N)", "does not apply", "a condition"),
        ("assume(N < 0.5)", "does not apply", "`0.5`"),
        ("assume(x[0] > 1)", "does not apply", "M, N, x_stride0"),
        ("assume(print('hello'))", "does not apply", "print('hello')"),
        ("assume(N / 2 > 1)", "does not apply", "`div`"),
        ("specialize(N + 1, 4)", "does not apply", "a size"),
        ("specialize(N, 0)", "does not apply", "from 1"),
    ],
)
def test_a_directive_that_does_not_fit_is_refused_at_its_line(line, problem, help):
    with pytest.raises(SpecError) as caught:
        check_schedule(program(*TWO_STAGES, schedule=f"with variant(main):\n    {line}"))
    (found,) = caught.value.diagnostics
    assert (found.code, problem in found.message) == ("illegal-schedule", True)
    assert help in found.help
    assert underlined(found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("with variant(general):\n    assume(N > 4)", "does not apply"),
        ("with variant(general):\n    cache_strips(k, 8, x)", "does not apply"),
        ("with variant(main, target='z80'):\n    pass", "does not name a variant"),
        ("with open(main):\n    pass", "does not name a variant"),
        ("with variant(a):\n    pass\nwith variant(a):\n    pass", "twice"),
        ("vectorize(j)", "calls a directive"),
    ],
)
def test_a_faulty_block_is_refused(text, message):
    with pytest.raises(SpecError, match=message):
        check_schedule(program(*TWO_STAGES, schedule=text))


def test_lanes_cannot_walk_through_a_piece_of_the_outer_batch_axes():
    spec = "y[...] = x[...] + 1", {"x": "float32 ..."}, {"y": "float32 ..."}
    with pytest.raises(SpecError, match="does not apply"):
        schedule_of("with variant(main):\n    split(outer, 3)\n    vectorize(outer_high)", spec)


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    [
        "sum(x[a, k] for k in range(b)) - max(x[a, k] + k for k in range(b + 1))",
        "sum(n[k] for k in range(b + 1) if x[a, k] > 0) if n[b] > 0 else a",
        "any(n[k] == 2 for k in range(b)) + min(n[k] for k in range(b + 1))",
    ],
)
def test_a_scan_in_short_blocks(value, build_specs):
    idiom = {
        "most": [[3, 40, 1]],
        "inputs": {"x": ["A", "B"], "n": ["B", "int8"]},
        "outputs": {"y": ["A", "B", "float16"]},
        "compute": f"y[a, b] = {value}",
        "schedule": f"with variant(main):\n    block_scan(y, 3)\n    prefer(True)\n{PLAIN_GENERAL}",
    }
    check_idiom(idiom, build_specs, trials=40)


@pytest.mark.slow
def test_a_jam_of_a_loop_whose_range_differs_from_lane_to_lane(build_specs):
    lines = ["with variant(main):", "vectorize(t)", "unroll_and_jam(s, 3)", "prefer(True)"]
    schedule = "\n".join(["\n    ".join(lines), PLAIN_GENERAL])
    check_idiom(IDIOMS["best_earlier_product"] | {"schedule": schedule}, build_specs, trials=12)


def test_a_fold_of_which_only_one_loop_is_vectorised(build_text):
    schedule = "with variant(main):\n    unroll(i)\n    vectorize(k[1])\n    prefer(True)\n"
    spec = "y = sum(x[i, k] for i in 3 for k in N)", {"x": "float32 3, N"}, {"y": "float32"}
    kernel = build_text(spec_text(*spec, schedule=schedule + PLAIN_GENERAL)).f
    assert kernel(np.ones((3, 21), np.float32)) == 63


def test_a_jam_may_not_shuffle_the_updates_of_a_state():
    text = "with variant(main):\n    interleave(k, 3, none)\n    unroll_and_jam(k, 3)"
    spec = "y, _ = argmax((k, x[k]) for k in N)", {"x": "float32 N"}, {"y": "int64"}
    with pytest.raises(SpecError, match=r"unroll_and_jam.*does not apply"):
        schedule_of(text, spec)


def test_a_hoisted_condition_is_computed_even_where_it_is_false():
    spec = "y[i] = 0\nif N > 4:\n    y[i] += x[i]", {"x": "float32 N"}, {"y": "float32 N"}
    schedule = "with variant(main):\n    hoist(y[1], lt)"
    plan = plan_variants(program(*spec, schedule=schedule), AVX512)[0].plan
    assert [stage.when is TRUE for stage in plan.program.stages] == [True, True, False]


def test_a_stage_keeps_its_extent_when_that_value_is_hoisted():
    spec = "y[i] = x[0] * (N + 2)", {"x": "float32 N"}, {"y": "float32 N + 2"}
    assert "range(N + 2)" in format_plan(
        plan_variants(program(*spec, schedule="with variant(main):\n    hoist(y, add)"), AVX512)[
            0
        ].plan
    )


def test_calls_that_a_variant_does_not_serve_go_to_the_others(build_text):
    schedule = "with variant(best):\n    specialize(N, 5)\n    vectorize(i)\n    prefer(True)"
    general = "\nwith variant(general):\n    pass"
    kernel = build_text(spec_text(*TWO_STAGES, schedule=schedule + general)).f
    for n in (4, 5, 6):
        x = np.random.default_rng(n).standard_normal((19, n), np.float32)
        expected = x * x.sum(axis=1, keepdims=True) + np.exp(x[0])
        np.testing.assert_allclose(kernel(x), expected, 1e-5, 1e-5)


def test_written_variants_compete_by_their_costs(build_text):
    chunks = "rfactor(t, sum)"
    blocks = {"a": chunks, "b": f"{chunks}; prefer(CHUNKS > 2)", "c": "pass", "general": "pass"}
    schedule = "\n".join(f"with variant({name}):\n    {line}" for name, line in blocks.items())
    kernel = build_text(spec_text(*TWO_STAGES, schedule=schedule)).f
    for n in (9, 70_000):
        x = np.ones((2, n), np.float32)
        np.testing.assert_allclose(kernel(x), np.full((2, n), n + np.e), 1e-6)


def test_a_block_may_stand_beside_a_reducer_with_laws():
    operator = replace(
        SPECS.operators["mean_var"], schedule=Text("with variant(general):\n    pass")
    )
    programs = plan_binaries(operator, SPECS.reducers).programs
    assert [x.variant for each in programs for x in each.variants] == ["general"] * len(programs)


def test_a_tile_is_refused_where_only_some_lanes_run():
    spec = "y[i, j] = x[i, j]", {"x": "float32 M, N"}, {"y": "float32 M, N"}
    block = "with variant(main):\n    vectorize(high)\n    cache_strips(j, 4, y)"
    with pytest.raises(SpecError, match="all lanes run alike"):
        schedule_of(f"y.split(i, high, low, 3)\n{block}", spec)
