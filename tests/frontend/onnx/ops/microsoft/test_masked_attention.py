"""Attention and MultiHeadAttention. What ONNX Runtime runs only on a GPU is held to an equivalent form."""

import numpy as np
import pytest
from onnx import TensorProto
from support.microsoft import check, i32, ours, primitives, theirs, vendor_model
from support.onnx_models import Const, assert_close, check_model, random

import tilewright as tw

X, WEIGHTS, BIAS = random(2, 5, 12), random(12, 72) / 3, random(72)
Q, K, V = (random(2, 5, 24, seed=seed) for seed in range(3))
PAST = random(2, 2, 3, 4, 8)


def masks(total):
    return {
        "ends": i32([total, 2]),
        "ends and starts": i32([total, 4, 1, 2]),
        "keys": random(2, total, dtype=bool).astype(np.int32),
        "pairs": random(2, 5, total, dtype=bool).astype(np.int32),
        "empty row": i32([[0] * total, [1] * total]),
    }


@pytest.mark.one_in(2)
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", masks(9))
def test_masks_are_added_to_the_scores(mask, unidirectional):
    """A small filter value tells a sum from a replacement, and from hiding the key."""
    operands = X, WEIGHTS, BIAS, masks(9)[mask], PAST
    check(
        "Attention", *operands, num_heads=3, unidirectional=unidirectional, mask_filter_value=-1.5, outputs=2
    )


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mask", ["ends", "ends and starts", "keys"])
def test_dynamic_sizes(mask):
    check("Attention", X, Const(WEIGHTS), Const(BIAS), masks(5)[mask], num_heads=3, forms=["dynamic"])


def test_the_lowest_float_as_a_filter_leaves_an_empty_row_uniform():
    lowest = float(np.finfo(np.float32).min)
    check("Attention", X, WEIGHTS, BIAS, masks(5)["empty row"], num_heads=3, mask_filter_value=lowest)


@pytest.mark.parametrize("leading", [(1, 1), (2, 1), (1, 3), (2, 3)])
def test_attention_bias_and_scale(leading):
    check("Attention", X, WEIGHTS, BIAS, None, None, random(*leading, 5, 5), num_heads=3, scale=0.7)


def test_values_of_another_size_and_no_bias():
    options = {"num_heads": 3, "qkv_hidden_sizes": [18, 18, 36]}
    check("Attention", X, WEIGHTS, expect=theirs("Attention", X, WEIGHTS, 0 * BIAS, **options), **options)


def test_megatrons_mask_is_cut_to_the_sequence():
    mask = random(2, 1, 11, 11, dtype=bool).astype(np.int32)
    expected = theirs("Attention", X, WEIGHTS, BIAS, mask[:, 0, 4:9, :9].copy(), PAST, num_heads=3, outputs=2)
    check("Attention", X, WEIGHTS, BIAS, mask, PAST, num_heads=3, outputs=2, expect=expected)


def test_a_mask_with_offsets_gives_only_its_lengths():
    expected = theirs("MultiHeadAttention", Q, K, V, None, i32([5, 2]), num_heads=3)
    check("MultiHeadAttention", Q, K, V, None, i32([5, 2, 0, 5, 10, 0, 5, 10]), num_heads=3, expect=expected)


def test_a_shared_buffer_is_filled_in_place():
    buffer = np.concatenate([PAST, random(2, 2, 3, 7, 8)], 3)
    result, present = theirs("Attention", X, WEIGHTS, BIAS, None, PAST, num_heads=3, outputs=2)
    expected = [result, np.concatenate([present, buffer[:, :, :, 9:]], 3)]
    operands = X, WEIGHTS, BIAS, None, buffer, None, Const(i32(4))
    check("Attention", *operands, num_heads=3, past_present_share_buffer=1, outputs=2, expect=expected)


def test_built_in_rotary_embedding():
    angles = np.arange(9)[:, None] * 10000.0 ** -np.array([0, 0.5])
    caches = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    q, k, v = (np.ascontiguousarray(each) for each in np.split(X @ WEIGHTS + BIAS, 3, -1))
    q, k = (
        theirs("RotaryEmbedding", each, [4], *caches, num_heads=3, rotary_embedding_dim=4)[0]
        for each in (q, k)
    )
    expected = theirs("MultiHeadAttention", q, k, v, None, None, None, *PAST, num_heads=3, outputs=3)[:1]
    options = {"num_heads": 3, "do_rotary": 1, "rotary_embedding_dim": 4}
    check("Attention", X, WEIGHTS, BIAS, None, PAST, expect=expected, **options)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mask", ["ends", "keys", "pairs"])
def test_multi_head_attention_with_everything(mask):
    operands = Q, K, V, BIAS, masks(9)[mask], random(1, 3, 5, 9), *PAST
    options = {"num_heads": 3, "mask_filter_value": -2.0}
    check("MultiHeadAttention", *operands, unidirectional=1, outputs=3, **options)
    model, inputs = vendor_model("MultiHeadAttention", *operands, outputs=4, **options)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check_model(model, inputs)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("queries", [1, 5, 9])
def test_cross_attention(queries, unidirectional):
    operands = random(2, queries, 24), random(2, 7, 24), random(2, 7, 12), random(60)
    check("MultiHeadAttention", *operands, num_heads=3, unidirectional=unidirectional)


@pytest.mark.parametrize("bias", [None, BIAS])
def test_keys_and_values_by_head_have_their_bias_already(bias):
    check("MultiHeadAttention", Q, *PAST, bias, num_heads=3)


def test_packed_inputs():
    expected = theirs("MultiHeadAttention", Q, K, V, BIAS, num_heads=3)
    packed = np.stack([each.reshape(2, 5, 3, 8) for each in (Q, K, V)], 3)
    check("MultiHeadAttention", packed, None, None, BIAS, num_heads=3, expect=expected)
    check("MultiHeadAttention", Q, packed[:, :, :, 1:].copy(), None, BIAS, num_heads=3, expect=expected)


def test_beams_read_each_others_past():
    step, table = [each[:, :1].copy() for each in (Q, K, V)], i32([[[1, 0, 1, 0], [0, 0, 1, 0]]])
    operands = *step, None, None, None, *PAST, Const(i32([3])), table
    reordered = [np.take_along_axis(past[:, :, :3], table[0, :, None, :3, None], 0) for past in PAST]
    expected = theirs("MultiHeadAttention", *step, None, None, None, *reordered, num_heads=3, outputs=3)
    result, keys, _ = ours("MultiHeadAttention", *operands, num_heads=3, outputs=3)
    kept = np.concatenate([PAST[0, :, :, :3], expected[1][:, :, 3:]], 2)
    assert_close([result, keys], [expected[0], kept])


def test_scores_of_halves_do_not_overflow():
    q, k, v = (each.astype(np.float16) for each in (200 * Q, 200 * K, V))
    (expected,) = theirs("MultiHeadAttention", *(each.astype(np.float32) for each in (q, k, v)), num_heads=3)
    check("MultiHeadAttention", q, k, v, num_heads=3, expect=[expected.astype(np.float16)], tolerance=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mask", ["ends and starts", "keys", "pairs"])
def test_it_is_one_kernel(mask, dtype):
    weights, bias = Const(WEIGHTS.astype(dtype)), Const(BIAS.astype(dtype))
    operands = X.astype(dtype), weights, bias, masks(5)[mask], None, random(1, 3, 5, 5).astype(dtype)
    model, _ = vendor_model("Attention", *operands, num_heads=3, unidirectional=1)
    assert primitives(model).count("Attend") == 1


@pytest.mark.parametrize(
    ("operands", "heads", "message"),
    [
        ((X, WEIGHTS, BIAS, i32([1, 2, 3])), 3, "length of the mask"),
        ((X, WEIGHTS, BIAS[:70]), 3, "must fill"),
        ((X, WEIGHTS[:5]), 3, "'weights'"),
        ((X, WEIGHTS, BIAS, None, PAST[0]), 3, "'past' must have 5 axes"),
        ((X, WEIGHTS), 5, "number of elements"),
        ((X, WEIGHTS), 0, "heads"),
    ],
)
def test_refusals(operands, heads, message):
    with pytest.raises(tw.Error, match=message):
        ours("Attention", *operands, num_heads=heads)
