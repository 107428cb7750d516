import numpy as np
import pytest

from tilewright.base.errors import Error
from tilewright.base.symbolic import symbol
from tilewright.frontend.shapes import resolve_shapes
from tilewright.ir.tensor import GraphBuilder

DECLARED = {"ids": ["batch", "seq"], "mask": ["batch", "past + seq"], "cache": ["past", 4]}
BATCH, SEQ, PAST = map(symbol, ["batch", "seq", "past"])


def resolve(shapes=None, declared=DECLARED):
    return resolve_shapes(GraphBuilder(), declared, shapes)


def test_a_formula_of_other_dimensions_is_an_expression():
    assert resolve() == {"ids": (BATCH, SEQ), "mask": (BATCH, PAST + SEQ), "cache": (PAST, 4)}


@pytest.mark.parametrize("text", ["past + seq", "batch-size", "batch size", "floor(batch/2)", "7", "(batch"])
def test_any_other_text_is_a_name(text):
    assert resolve(declared={"x": ["batch", text]})["x"] == (BATCH, symbol(text))


def test_fresh_symbols_avoid_the_model_s_names():
    first, second = resolve(declared={"x": [None, "x_dim0"]})["x"]
    assert first != second


def test_pinning_a_symbol():
    assert resolve({"seq": np.int64(8), "batch": 1})["mask"] == (1, PAST + 8)


def test_pinning_an_input_pins_its_symbols_everywhere():
    assert resolve({"ids": (2, 8), "seq": range(1, 9)})["mask"] == (2, PAST + 8)


def test_a_range_bounds_a_symbol():
    assert resolve({"seq": range(1, 513)})["ids"] == (BATCH, symbol("seq", 1, 512))


def test_a_pinned_formula_is_checked_at_each_run():
    builder = GraphBuilder()
    assert resolve_shapes(builder, DECLARED, {"mask": (1, 10)})["mask"] == (1, 10)
    assert [(r.left, r.right) for r in builder.requirements] == [(PAST + SEQ, 10)]


def test_an_input_of_unknown_rank_must_be_pinned():
    assert resolve({"x": [2, 3]}, {"x": None}) == {"x": (2, 3)}
    with pytest.raises(Error, match="rank of input 'x'"):
        resolve(declared={"x": None})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"sequence": 8}, "names 'sequence'.*'ids'.*'seq'"),
        ({"seq": 8, "ids": (1, 9)}, "input 'ids' sets seq to 9, but 'seq' sets it to 8"),
        ({"ids": (1, 9), "seq": range(1, 9)}, r"'seq' sets seq to 1\.\.8, but input 'ids' sets it to 9"),
        ({"ids": (1, 2), "mask": (1, 9), "past": 3}, r"'past \+ seq' must agree"),
        ({"cache": (3, 5)}, r"declares \(past, 4\)"),
        ({"ids": (1,)}, r"declares \(batch, seq\)"),
        ({"ids": (1, -1)}, "needs a shape"),
        ({"ids": range(2)}, "needs a shape"),
        *(({"seq": bad}, "needs a size") for bad in (-1, 1.5, True, "8", (1, 2), range(0), range(0, 9, 2))),
        ([1, 2], "must map names"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(Error, match=message):
        resolve(shapes)
