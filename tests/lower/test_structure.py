"""The shape of the loop nests, before they become vector code."""

import pytest
from formulas import program
from lower.plans import TARGET, bundled_program, main_nest, variants

from npugen.codegen.kernel import render_kernel
from npugen.ir.expr import FALSE, TRUE
from npugen.ir.printer import format_expr
from npugen.loops.blocks import loops, nodes, statements
from npugen.loops.nest import Allocate, Assign, Check, Fold, Load, Loop, Mode, Store
from npugen.lower import lower

ROWS = {"x": "float32 M, N"}


def of_kind(kind, block):
    return [statement for statement in statements(block) if isinstance(statement, kind)]


def buffers(block):
    return {x.buffer.name: list(map(format_expr, x.shape)) for x in of_kind(Allocate, block)}


def marked(block, mode):
    return [loop.var.name for loop in loops(block) if loop.mode is mode]


def masked_loads(block):
    return [node for node in nodes(block) if isinstance(node, Load) and node.when is not TRUE]


def test_two_results_of_a_stage_share_one_nest():
    for plan in variants(bundled_program("pair.yaml")).values():
        (nest,) = plan.body
        *_, innermost = loops([nest])
        assert [store.buffer.name for store in innermost.body] == ["b0", "b1"]


def test_the_components_of_a_tuple_start_and_change_together():
    (rows,) = variants(bundled_program("first_max.yaml"))["main"].body
    fold, *stores = rows.body
    ((index, value, _),), (monoid,) = fold.states, fold.monoids
    assert [x.value for x in monoid.identity[:2]] == [-1, -(2**31)]
    (update,) = of_kind(Assign, fold.body)
    assert update.vars[:2] == (index, value)
    assert [(x.buffer.name, x.value) for x in stores] == [("t0", index), ("t1", value)]
    assert rows.mode is Mode.VECTOR


def test_compute_at_moves_the_whole_stage_and_shrinks_its_buffers():
    for plan in variants(bundled_program("staged.yaml")).values():
        (rows,) = plan.body
        producer, consumer = (x for x in rows.body if isinstance(x, Loop))
        assert rows.var.name == "i"
        assert buffers(rows.body) == {"b0": ["N"], "b1": ["N"]}
        assert [x.buffer.name for x in of_kind(Store, [producer])] == ["b0", "b1"]
        assert [x.buffer.name for x in of_kind(Store, [consumer])] == ["c"]


def test_compute_at_keeps_only_the_window_of_a_stencil():
    nest = main_nest(
        "t[i, j] = exp(x[i, j])\ny[i, j] = t[i, j] + t[i + 1, j] + t[i + 2, j]",
        ROWS,
        {"y": "float32 M - 2, N"},
        schedule="y.split(i, io, ii, 8)\nt.compute_at(y, io)",
    )
    assert buffers(nest) == {"t": ["10", "N"]}


def test_stages_of_a_row_are_fused_and_keep_one_row():
    nest = variants(bundled_program("softmax.yaml"))["main"].body
    assert len(nest) == 1
    assert buffers(nest) == {"e": ["N"]}
    assert len(marked(nest, Mode.VECTOR)) == 3


def test_a_nested_reduction_becomes_a_register_tile_with_no_matrix():
    nest = variants(bundled_program("nearest_centroid.toml"))["main"].body
    assert (buffers(nest), marked(nest, Mode.VECTOR), marked(nest, Mode.JAM)) == ({}, ["i"], ["c"])


def test_sibling_reductions_share_a_pass():
    outputs = {"a": "float32 M", "b": "float32 M"}
    nest = main_nest(
        "a[i] = sum(x[i, k] for k in N)\nb[i] = max(x[i, k] for k in N)", ROWS, outputs
    )
    (fold,) = of_kind(Fold, nest)
    assert [monoid.name for monoid in fold.monoids] == ["sum", "max"]


def test_a_reduction_is_not_repeated_by_a_loop_that_it_ignores():
    nest = main_nest("y[i, j] = x[i, j] / sum(x[i, k] for k in N)", ROWS, {"y": "float32 M, N"})
    (rows,) = nest
    assert any(isinstance(statement, Fold) for statement in rows.body)


def test_a_concatenation_is_cut_at_its_seam():
    inputs = {"a": "float32 M", "b": "float32 N"}
    nest = main_nest("y[i] = a[i] if i < M else b[i - M]", inputs, {"y": "float32 M + N"})
    assert [format_expr(loop.stop) for loop in nest] == ["M", "N"]
    assert masked_loads(nest) == []


def test_a_choice_in_a_subscript_is_cut_and_does_not_rule_out_the_tuned_variant():
    lowered = program(
        "y[i] = x[3 - i if i < 3 else i - 3]", {"x": "float32 N"}, {"y": "float32 N + 3"}
    )
    main = variants(lowered)["main"]
    assert FALSE not in main.assumptions
    assert [format_expr(loop.stop) for loop in main.body[-2:]] == ["3", "N"]


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("x[i + 1] - x[i]", "N - 1"),
        ("x[N - 1 - i]", "N"),
        ("x[i // 3]", "3 * N"),
        ("x[(i + 5) % N]", "N"),
        ("x[clip(i - 2, 0, N - 1)]", "N + 4"),
        ("sum(x[k] for k in range(i + 1))", "N"),
    ],
)
def test_a_read_that_is_proved_safe_has_no_check_and_no_mask(formula, size):
    nest = main_nest(f"y[i] = {formula}", {"x": "float32 N"}, {"y": f"float32 {size}"})
    assert (of_kind(Check, nest), masked_loads(nest)) == ([], [])


def test_a_read_by_data_is_checked_before_anything_is_written():
    inputs = {"table": "float32 V", "ids": "int64 N"}
    first, second = main_nest("y[i] = table[ids[i]]", inputs, {"y": "float32 N"})
    assert of_kind(Check, [first]) and not of_kind(Store, [first])
    assert [load.buffer.name for load in masked_loads([second])] == ["table"]


def test_a_byte_cannot_miss_a_table_of_256():
    nest = main_nest("y[i] = lut[x[i]]", {"lut": "float32 256", "x": "uint8 N"}, {"y": "float32 N"})
    assert (of_kind(Check, nest), masked_loads(nest)) == ([], [])


def test_a_long_chain_of_stages_stays_within_the_recursion_limit():
    chain = "".join(f"t{k + 1}[i] = t{k}[i] * t{k}[i] + 1\n" for k in range(300))
    lowered = program(
        f"t0[i] = x[i]\n{chain}y[i] = t300[i]", {"x": "float32 N"}, {"y": "float32 N"}
    )
    assert buffers(variants(lowered)["main"].body) == {}


def test_the_text_of_a_kernel_does_not_depend_on_what_was_lowered_before():
    lowered = bundled_program("mean_var.yaml")
    first = render_kernel(lower(lowered, TARGET), TARGET, "mean_var.yaml")
    render_kernel(lower(bundled_program("rope.yaml"), TARGET), TARGET, "rope.yaml")
    assert render_kernel(lower(lowered, TARGET), TARGET, "mean_var.yaml") == first


def test_pairs_of_records_read_the_inner_list_from_a_row_for_each_field():
    boxes = {"a": "float32 M, 2", "b": "float32 N, 2"}
    compute = "y[i, j] = a[i, 0] * b[j, 1] - a[i, 1] * b[j, 0]"
    nest = main_nest(compute, boxes, {"y": "float32 M, N"})
    assert list(buffers(nest).values()) == [["N"], ["N"]]
    assert marked(nest[-1:], Mode.VECTOR) == ["j"]
