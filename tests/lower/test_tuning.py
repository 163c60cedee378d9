"""Choices that change a kernel's speed and none of its results."""

import pytest
from formulas import program

from npugen.loops.blocks import loops, statements
from npugen.loops.nest import Mode, Prefetch
from npugen.lower import lower
from npugen.lower.variants import plan_variants
from npugen.runtime.targets import TARGETS

AVX2, AVX512 = TARGETS["x86-64-v3"], TARGETS["x86-64-v4"]
PRODUCT = {"a": "float32 M, K", "b": "float32 K, N"}, {"y": "float32 M, N"}


def hints(lowered, target):
    (main,) = (x for x in plan_variants(lowered, target) if x.name == "main")
    body = main.through("prefetch").body
    return [x for x in statements(body) if isinstance(x, Prefetch)]


def vector_map(formula):
    return program(f"y[i] = {formula}", {"x": "float32 N"}, {"y": "float32 N"})


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=lambda target: target.name)
def test_a_map_with_any_leading_axes_fetches_a_fixed_way_ahead(target):
    tensors = {"a": "float32 ..., N", "b": "float32 ..., N"}, {"y": "float32 ..., N"}
    found = hints(program("y[..., i] = sigmoid(a[..., i]) * b[..., i]", *tensors), target)
    assert {hint.buffer.name for hint in found} == {"a", "b"}
    assert all(hint.offset.op == "add" and hint.offset.args[1].value > 0 for hint in found)


def test_math_functions_are_interleaved_unless_a_register_tile_needs_the_registers():
    assert lower(vector_map("exp(x[i])"), AVX2).interleave
    assert not lower(vector_map("x[i] + 1"), AVX2).interleave
    product = program("y[i, j] = tanh(sum(a[i, k] * b[k, j] for k in K))", *PRODUCT)
    assert not lower(product, AVX2).interleave


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=lambda target: target.name)
def test_lanes_run_along_neighbouring_records_though_a_factor_is_shared_across_rows(target):
    lines = (f"y[n, f, {k}] = a[n, f, 0] * b[f, {k}] + a[n, f, 1] * b[f, {1 - k}]" for k in (0, 1))
    inputs = {"a": "float32 N, F, 2", "b": "float32 F, 2"}
    main, *_ = plan_variants(program("\n".join(lines), inputs, {"y": "float32 N, F, 2"}), target)
    assert {x.var.name for x in loops(main.plan.body) if x.mode is Mode.VECTOR} == {"f"}


def test_an_attribute_that_divides_the_last_index_gets_variants_for_small_values():
    tensors = {"x": "float32 H, W"}, {"y": "float32 H, W * scale"}
    attrs = {"scale": {"type": "int", "minimum": 1}}
    lowered = program("y[i, j] = x[i, j // scale]", *tensors, attrs=attrs)
    assert {"factor_2", "factor_3", "factor_4"} <= {x.name for x in plan_variants(lowered, AVX2)}


def test_a_quotient_and_a_remainder_by_a_size_get_a_loop_each():
    lowered = program("y[q] = x[q // N, q % N]", {"x": "float32 M, N"}, {"y": "float32 M * N"})
    main, *_ = plan_variants(lowered, AVX2)
    assert [x.var.name for x in loops(main.plan.body)] == ["q_high", "q_low"]


def test_shifts_along_one_row_make_a_register_tile_of_equal_groups():
    inputs = {"a": "float32 C, W", "b": "float32 C, W + 8"}
    line = "y[d, w] = sum(a[c, w] * b[c, w + d] for c in C)"
    main, *_ = plan_variants(program(line, inputs, {"y": "float32 9, W"}), AVX512)
    assert [(x.var.name, x.copies) for x in loops(main.plan.body) if x.mode is Mode.JAM] == [
        ("d", 5)
    ]


def schedule_of(line, inputs, outputs, name="main"):
    lowered = program(line, inputs, outputs)
    return str({x.name: x for x in plan_variants(lowered, AVX512)}[name].schedule(lowered))


def test_what_is_gathered_for_a_whole_column_is_found_once():
    inputs = {"x": "float32 M, C", "w": "float32 G", "group": "int64 C"}
    assert "hoist(y, w)" in schedule_of(
        "y[i, c] = x[i, c] * w[group[c]]", inputs, {"y": "float32 M, C"}
    )


def test_a_range_that_grows_with_the_lanes_keeps_the_register_tile():
    line = "z[t, s] = exp(q[t] * q[s])\ntop[t] = max(z[t, s] for s in T)\n"
    line += "y[t, d] = sum(z[t, s] * v[s, d] for s in range(t + 1)) / top[t]"
    inputs = {"q": "float32 T", "v": "float32 T, D"}
    assert "unroll_and_jam(d" in schedule_of(line, inputs, {"y": "float32 T, D"})


def test_a_fold_over_packed_fields_takes_them_together():
    line = "y[n] = sum(x[k] * ((w[n, k // 2] >> (4 * (k % 2))) & 15) for k in range(2 * K))"
    found = schedule_of(line, {"x": "float32 2 * K", "w": "uint8 N, K"}, {"y": "float32 N"})
    assert "interleave(k, 2, none)" in found
    assert "hoist" not in found


def test_a_product_is_not_cut_into_chunks_for_threads():
    line = "z[m, v] = sum(a[m, k] * b[k, v] for k in K)\ntop[m] = max(z[m, v] for v in N)\n"
    line += "y[m] = sum(z[m, v] - top[m] for v in N)"
    found = schedule_of(line, PRODUCT[0], {"y": "float32 M"}, "long_rows")
    assert "rfactor(top" in found
    assert "rfactor(z" not in found
