"""Layers with quantised weights, against ONNX Runtime. Weights have 7 bits, or its sums could saturate."""

import numpy as np
import pytest
from support.microsoft import check, codes, i32, step, vendor_model
from support.onnx_models import Const, random

import tilewright as tw


def scales(*shape):
    return Const((np.abs(random(*shape)) + np.float32(1)) / 499)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("dtype", "each"), [(np.int8, [72]), (np.uint8, []), (np.uint8, [72])])
def test_attention(dtype, each):
    x, (scale, zero) = codes(np.uint8, 2, 5, 24), step(0.0117, 3, np.uint8)
    layer = Const(codes(dtype, 24, 72) // 2), Const(random(72)), scale, scales(*each)
    zeros = zero, Const(np.asarray(codes(dtype, *each) // 4))
    check("QAttention", x, *layer, i32([5, 3]), *zeros, num_heads=3, forms=("dynamic",), tolerance=3e-5)
    past = random(2, 2, 3, 4, 8)
    check("QAttention", x, *layer, None, *zeros, past, num_heads=3, unidirectional=1, scale=0.2, outputs=2)


@pytest.mark.parametrize(("dtype", "has_segments"), [(np.uint8, True), (np.int8, False)])
def test_embeddings(dtype, has_segments):
    def some(operands):
        return [each if has_segments or place != 2 else None for place, each in enumerate(operands)]

    ids = i32([[3, 9, 0, 7, 7], [1, 2, 8, 4, 0]])
    tables = some([Const(codes(dtype, *shape)) for shape in [(10, 24), (7, 24), (2, 24), (24,), (24,)]])
    sizes, zeros = map(some, zip(*(step(0.01 * n, n, dtype) for n in range(1, 6)), strict=True))
    operands = ids, ids % 2 if has_segments else None, *tables, i32(ids > 0), *sizes, *zeros
    check("QEmbedLayerNormalization", *operands, epsilon=0.1, outputs=2, forms=("dynamic",))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("dtype", "direction", "each", "lengths"),
    [
        (np.int8, "bidirectional", [48], None),
        (np.uint8, "forward", [], None),
        (np.uint8, "reverse", [], [3, 3]),
    ],
)
def test_lstm(dtype, direction, each, lengths):
    count = 1 + (direction == "bidirectional")
    w, r = (Const(codes(dtype, count, depth, 48) // 2) for depth in (10, 12))
    zero, states = Const(np.full((count, *each), 60 * (dtype is np.uint8), dtype)), random(2, count, 2, 12)
    inputs = (
        random(5, 2, 10),
        w,
        r,
        Const(random(count, 96)),
        lengths and i32(lengths),
        *states,
        random(count, 36),
    )
    steps = scales(count, *each), zero, Const(scales(count, *each).array * 2), zero
    check(
        "DynamicQuantizeLSTM",
        *inputs,
        *steps,
        direction=direction,
        hidden_size=12,
        outputs=3,
        forms=("dynamic",),
    )


def experts(bits, block, has_zeros, hidden=64, inner=32):
    operands, zeros = [], []
    for outputs, depth in [(2 * inner, hidden), (hidden, inner)]:
        shape = (4, outputs, depth // block) if block else (4, outputs)
        steps = Const(scales(*shape).array * np.float32(2 ** (8 - bits)))
        operands += [Const(codes(np.uint8, 4, outputs, depth * bits // 8)), steps, Const(random(4, outputs))]
        zeros.append(Const(codes(np.uint8, *shape[:-1], -(-shape[-1] * bits // 8))) if has_zeros else None)
    options = {
        "k": 2,
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "swiglu_limit": 7.0,
        "activation_beta": 1.0,
    }
    return [*operands, None, None, None, *zeros], options | {
        "expert_weight_bits": bits,
        "block_size": block or None,
    }


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 16, True), (4, 0, False), (8, 0, True), (2, 16, False)]
)
def test_experts(bits, block, has_zeros):
    operands, options = experts(bits, block, has_zeros)
    inputs = random(5, 64), random(5, 4), *operands
    check("QMoE", *inputs, normalize_routing_weights=1, tolerance=1e-4, **options)
    shares, normalised = np.abs(random(5, 4, seed=1)), int(has_zeros)
    check("QMoE", *inputs, None, shares, normalize_routing_weights=normalised, tolerance=1e-4, **options)


def test_experts_stay_packed():
    operands, options = experts(4, 32, False, 256, 128)
    model = tw.compile(vendor_model("QMoE", random(5, 256), random(5, 4), *operands, **options)[0])
    assert model.program.weights.nbytes < 0.7 * 4 * 3 * 256 * 128
