"""How the dtype and format keys expand into columns."""

import pytest
from formulas import spec_text

from npugen.spec import SpecError, specs_from_text


def columns(x, w, y):
    x, w, y = ({"shape": ["..."], **keys} for keys in (x, w, y))
    text = spec_text("y[...] = x[...] + w[...]", {"x": x, "w": w}, {"y": y})
    return specs_from_text(text).operators["f"].columns


def signatures(*tensors):
    return [str(column.signature) for column in columns(*tensors)]


def test_entry_k_of_each_list_makes_column_k():
    x = {"dtype": ["int8", "float16"], "format": ["NC", "ND"]}
    assert signatures(x, {"dtype": "bool", "format": "x"}, {"dtype": ["int32", "x"]}) == [
        "x: int8 NC, w: bool NC, y: int32",
        "x: float16, w: bool, y: float16",
    ]


def test_lists_multiply_in_the_order_written_and_columns_vary_slowest():
    x = {"format_list": ["ND", "NC"], "dtype_list": ["int8", "int16"]}
    assert signatures(x, {"dtype": "x"}, {"dtype": ["bool", "int64"]}) == [
        f"x: {dtype}{format}, w: {dtype}, y: {result}"
        for result in ("bool", "int64")
        for format in ("", " NC")
        for dtype in ("int8", "int16")
    ]


def test_a_query_follows_its_own_list_and_leaves_copies_alone():
    x = {
        "dtype": ["int8", "int16"],
        "format_list": ["NC", "NCHW"],
        "format_for_bin_query": ["ND", "NC"],
    }
    table = columns(x, {"dtype": "x", "format": "x"}, {"dtype": "x"})
    asked = [(column.query.formats["x"], column.query.formats["w"]) for column in table]
    assert asked == [("ND", "NC"), ("NC", "NCHW")] * 2


@pytest.mark.parametrize("y", [{"dtype": "x"}, {"dtype": "int8", "format": "x"}])
def test_blocked_tensors_of_any_shape_must_be_blocked_alike(y):
    blocked = {"dtype": "float16", "format": "NC1HWC0"}
    assert len(columns(blocked, blocked, {"dtype": "float32", "format": "x"})) == 1
    with pytest.raises(SpecError, match="blocked-format"):
        columns(blocked, blocked, y)
