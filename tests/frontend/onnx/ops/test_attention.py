import numpy as np
import pytest
from support.onnx_models import check_model, check_op, i64, make_model, node, op_model, random, run_op
from xdsl.context import Context

import tilewright as tw
from tilewright.frontend.onnx import import_onnx
from tilewright.graph.fuse_attention import FuseAttention
from tilewright.graph.simplify import Simplify

Q, K, V = random(2, 6, 5, 8), random(2, 3, 7, 8), random(2, 3, 7, 9)


def test_grouped_heads_with_a_cache():
    past = random(2, 3, 4, 8), random(2, 3, 4, 9)
    check_op("Attention", Q, K, V, random(5, 11), *past, is_causal=1, outputs=3, opset=23)


def test_heads_packed_into_the_last_axis():
    packed = random(2, 5, 24), random(2, 7, 8), random(2, 7, 6)
    check_op("Attention", *packed, q_num_heads=6, kv_num_heads=2, softcap=2.0, opset=23, forms=["dynamic"])


def test_a_hidden_row_gives_zeros_but_nan_is_kept():
    queries, mask = Q.copy(), np.ones((5, 7), bool)
    queries[:, :, 1], mask[0] = np.nan, False
    (result,) = run_op("Attention", queries, K, V, mask, opset=23)
    assert (
        not result[:, :, 0].any() and np.isnan(result[:, :, 1]).all() and np.isfinite(result[:, :, 2:]).all()
    )


def test_masked_attention_is_fused():
    model, _ = op_model("Attention", Q, K, V, random(5, 7, dtype=bool), is_causal=1, opset=23)
    module = import_onnx(model)
    for each in (Simplify(), FuseAttention()):
        each.apply(Context(), module)
    assert "graph.attend" in str(module)


@pytest.mark.parametrize("kept", [None, 4])
def test_scores_that_are_cut_or_spelled_anew_are_fused(kept):
    """The keys are `past + new` long and the mask `total`, as in an exported decoder. Or some are dropped."""
    total = kept or 7
    inputs = {"q": Q, "old": random(2, 1, 8, 2), "new": random(2, 1, 8, 5), "mask": random(2, 1, 1, total)}
    inputs |= {"v": random(2, 6, total, 9), "gain": random(6, 5, 1)}
    nodes = [
        node("Concat", "old new", "k", axis=3),
        node("MatMul", "q k", "raw"),
        node("Mul", "raw gain", "scaled"),
        node("Slice", "scaled start end axes step", "cut") if kept else node("Identity", "scaled", "cut"),
        node("Add", "cut mask", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    shapes = {"old": (2, 1, 8, "past"), "new": (2, 1, 8, "new"), "mask": (2, 1, 1, "total")}
    constants = {"start": i64([1, 6]), "end": i64([4, -9]), "axes": i64([2, 3]), "step": i64([1, -2])}
    model = make_model(nodes, inputs, constants, shapes=None if kept else shapes | {"v": (2, 6, "total", 9)})
    module = import_onnx(model)
    for each in (Simplify(), FuseAttention()):
        each.apply(Context(), module)
    assert "graph.attend" in str(module)
    check_model(model, inputs)
    if not kept:
        check_model(model, inputs | {"old": random(2, 1, 8, 0), "new": random(2, 1, 8, 1)})


def test_heads_that_make_no_groups_are_refused():
    with pytest.raises(tw.Error, match="equal groups"):
        run_op("Attention", Q[:, :4], K, V, opset=23)
