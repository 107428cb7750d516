import numpy as np
import pytest
from onnx import parser
from support.microsoft import check, i32, ours, primitives, theirs, vendor_model
from support.onnx_models import Const, assert_close, i64, random, run_onnxruntime

import tilewright as tw

OP, HEADS = "GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
CACHES = random(20, 8), random(20, 8, seed=1)
STEPS = {
    "prompt": (5, 0, [5, 5]),
    "padded prompt": (5, 0, [3, 5]),
    "prompt into a buffer": (5, 11, [5, 2]),
    "token": (1, 6, [7, 7]),
    "token after padding": (1, 6, [4, 7]),
    "token into a buffer": (1, 11, [7, 3]),
    "chunk": (3, 6, [9]),
}
"""The new tokens, the rows of the past, and each sequence's length afterwards."""


def step(length, room, ends, dtype=np.float32):
    batch = len(ends)
    new = [random(batch, length, size, seed=seed) for seed, size in enumerate((64, 32, 32))]
    past = [random(batch, 2, room, 16, seed=seed) for seed in (3, 4)]
    return [*(each.astype(dtype) for each in new + past), i32(ends) - 1, Const(i32(max(ends)))]


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", STEPS)
def test_steps(name):
    check(OP, *step(*STEPS[name]), *CACHES, do_rotary=1, **HEADS)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("name", ["padded prompt", "token after padding", "chunk"])
@pytest.mark.parametrize(
    "attributes",
    [{"local_window_size": 2, "softcap": 1.5, "scale": 0.4}, {"smooth_softmax": 1}, {"causal": 0}],
    ids=str,
)
def test_attributes(name, attributes):
    check(OP, *step(*STEPS[name]), **attributes, **HEADS)


def test_no_past():
    operands = step(*STEPS["prompt"])
    check(OP, *operands[:3], None, None, *operands[5:], **HEADS)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("interleaved", [0, 1])
def test_packed_heads_of_which_half_is_turned(interleaved):
    new = random(1, 3, 8 * 32), None, None, random(1, 2, 4, 32), random(1, 2, 4, 32, seed=1)
    check(OP, *new, i32([6]), Const(i32([7])), *CACHES, do_rotary=1, rotary_interleaved=interleaved, **HEADS)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", ["prompt", "token after padding", "chunk"])
def test_positions_bias_and_sinks(name):
    length, _, ends = STEPS[name]
    positions, bias = i64(random(len(ends), length, dtype=np.uint8)), random(1, 4, length, max(ends))
    check(OP, *step(*STEPS[name]), *CACHES, positions, bias, random(4), do_rotary=1, softcap=2.0, **HEADS)


@pytest.mark.parametrize("mode", [1, 2])
def test_scores_as_an_output(mode):
    operands = *step(*STEPS["chunk"]), None, None, None, random(1, 1, 3, 9), random(4)
    check(OP, *operands, **HEADS | {"outputs": 4}, qk_output=mode, softcap=2.0, local_window_size=4)


def test_a_layer_that_shares_anothers_cache():
    q, k, v, *rest = step(3, 9, [9])
    check(OP, q, k[:, :0], v[:, :0], *rest, *CACHES, do_rotary=1, **HEADS)


def test_padded_chunks():
    operands = *step(3, 12, [6, 2]), *CACHES, *[None] * 7, i32([3, 1])
    results = [run(OP, *operands, do_rotary=1, **HEADS) for run in (ours, theirs)]
    assert_close(*([y[0], y[1, :1], k[0, :, :6], k[1, :, :2], v[1, :, :2]] for y, k, v in results))


@pytest.mark.one_in(5)
@pytest.mark.parametrize(
    ("length", "room", "end", "resident"),
    [(1, 4, 3, 3), (1, 4, 9, 4), (1, 6, 7, 4), (3, 6, 11, 5), (8, 5, 8, 4)],
)
def test_a_sliding_cache(length, room, end, resident):
    operands = *step(length, room, [end]), *CACHES, None, random(1, 1, length, end)
    options = HEADS | {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    results = [run(OP, *operands, **options) for run in (ours, theirs)]
    assert_close(*([y, k[:, :, :resident], v[:, :, :resident]] for y, k, v in results))


def test_normalised_heads():
    """ONNX Runtime has this only on a GPU."""

    def normalised(x, weight, epsilon):
        heads = x.reshape(*x.shape[:2], -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(x.shape)

    (q, k, *rest), weights = step(*STEPS["chunk"]), random(2, 16)
    expected = theirs(
        OP,
        normalised(q, weights[0], 0.5),
        normalised(k, weights[1], 0.25),
        *rest,
        *CACHES,
        do_rotary=1,
        **HEADS,
    )
    options = HEADS | {"do_rotary": 1, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
    check(OP, q, k, *rest, *CACHES, *[None] * 5, *weights, expect=expected, **options)


def test_halves():
    check(OP, *step(*STEPS["chunk"], np.float16), tolerance=2e-3, **HEADS)


def test_unused_rows_of_a_buffer_reach_nothing():
    operands = step(*STEPS["token into a buffer"])
    expected = theirs(OP, *operands, **HEADS)
    for past in operands[3:5]:
        past[0, :, 6:] = past[1, :, 2:] = np.nan
    check(OP, *operands, expect=expected, **HEADS)


@pytest.mark.parametrize("sink", [None, random(4)])
def test_it_is_one_kernel(sink):
    operands = *step(*STEPS["chunk"]), *CACHES, None, random(1, 1, 3, 9), sink
    model, _ = vendor_model(OP, *operands, do_rotary=1, softcap=2.0, local_window_size=4, **HEADS)
    assert primitives(model).count("Attend") == 1


def test_one_compile_serves_every_step():
    """The total length is that of the attention mask, as in the files of ONNX Runtime's model builder."""
    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        g (float[b, s, 64] q, float[b, s, 32] k, float[b, s, 32] v, float[b, 2, p, 16] pk,
           float[b, 2, p, 16] pv, int32[b] last, int32[b, t] mask) => (float[b, s, 64] y, nk, nv) {
            width = Shape<start = 1>(mask)
            total = Cast<to = 6>(width)
            y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
                q, k, v, pk, pv, last, total)
        }""")
    compiled = tw.compile(model)
    for length, room, ends in STEPS.values():
        arrays = *step(length, room, ends)[:6], np.ones((len(ends), max(ends)), np.int32)
        inputs = {value.name: array for value, array in zip(model.graph.input, arrays, strict=True)}
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs))


@pytest.mark.parametrize(("room", "last"), [(6, -1), (6, 7), (3, 6)])
def test_a_length_outside_the_cache_fails_the_run(room, last):
    operands = step(1, room, [7])
    with pytest.raises(tw.Error, match="out of range"):
        ours(OP, *operands[:5], i32([last]), operands[6], **HEADS)


def test_a_quantised_cache_is_refused():
    with pytest.raises(tw.Error, match="cache of floats"):
        ours(OP, *step(*STEPS["token"]), k_quant_type="PER_TENSOR", **HEADS)
