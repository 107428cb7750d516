"""Weights of a few bits, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from support.microsoft import check, codes, i32, ours, theirs, vendor_model
from support.onnx_models import Const, assert_close, random

import tilewright as tw


def octets(*shape):
    return codes(np.uint8, *shape)


def layer(bits=4, block=32, depth=96, columns=37, zeros=None, dtype=np.float32):
    """The weights, scales and zero points of a MatMulNBits, and its attributes."""
    blocks = -(-depth // block)
    points = {
        "packed": octets(columns, -(-blocks * bits // 8)),
        "floats": (random(columns, blocks, seed=1) + 2 ** (bits - 1)).astype(dtype),
    }.get(zeros)
    operands = [
        octets(columns, blocks, block * bits // 8),
        (random(columns, blocks) / 2**bits).astype(dtype),
        points,
    ]
    return operands, {"K": depth, "N": columns, "bits": bits, "block_size": block}


def stored(operands):
    return [None if each is None else Const(each) for each in operands]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [
        (4, 32, 96, None),
        (4, 16, 70, "packed"),
        (4, 64, 192, "floats"),
        (4, 128, 100, "packed"),
        (4, 256, 600, None),
        (8, 32, 70, "packed"),
        (8, 128, 256, None),
        (2, 16, 80, "packed"),
        (2, 256, 256, None),
    ],
)
def test_matmul_n_bits(bits, block, depth, zeros, level):
    operands, sizes = layer(bits, block, depth, zeros=zeros)
    inputs = random(2, 3, depth), *stored([*operands, None, random(37)])
    check("MatMulNBits", *inputs, accuracy_level=level, tolerance=3e-5, **sizes)


def test_flat_tables_that_arrive_in_the_run():
    (packed, scales, zeros), sizes = layer(zeros="packed")
    inputs = random(5, 96), packed, scales.ravel(), zeros.ravel()
    expected = theirs("MatMulNBits", inputs[0], packed, scales, zeros, **sizes)
    check("MatMulNBits", *inputs, expect=expected, forms=("static", "dynamic"), **sizes)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_rounded_once(dtype):
    (packed, scales, zeros), sizes = layer(zeros="packed", dtype=dtype)
    x = random(96, dtype=dtype)
    (wide,) = theirs("MatMulNBits", np.float32(x), *stored([packed, np.float32(scales), zeros]), **sizes)
    actual = ours("MatMulNBits", x, *stored([packed, scales, zeros]), **sizes)
    assert_close(actual, [wide.astype(dtype)], float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize("form", [Const, np.asarray])
@pytest.mark.parametrize("kind", ["plain", "shuffled", "uneven"])
def test_group_indices(kind, form):
    """With them, ONNX Runtime's CPU kernel loses packed zero points, so it gets those as floats."""
    (*operands, zeros), sizes = layer(zeros="packed")
    floats = np.float32(np.stack([zeros & 15, zeros >> 4], -1).reshape(37, 4)[:, :3])
    chance, plain = np.random.default_rng(0), np.arange(96) // 32
    groups = {"plain": plain, "shuffled": chance.permutation(plain), "uneven": chance.integers(0, 3, 96)}[
        kind
    ]
    x, groups = random(5, 96), form(i32(groups))
    expected = theirs("MatMulNBits", x, *stored([*operands, floats]), groups, **sizes)
    check("MatMulNBits", x, *stored([*operands, zeros]), groups, expect=expected, **sizes)


def test_the_weights_stay_packed():
    operands, sizes = layer(depth=512, columns=256, zeros="packed")
    groups = i32(np.random.default_rng(0).permutation(512) // 32)
    for last in (None, groups):
        model, _ = vendor_model("MatMulNBits", random(5, 512), *stored([*operands, last]), **sizes)
        assert tw.compile(model).program.weights.nbytes < 0.75 * 512 * 256


def test_a_projection_that_is_left_out():
    (_, scales, _), sizes = layer()
    inputs = stored([octets(0, 3, 16), scales, None, None, random(37)])
    check("MatMulNBits", random(5, 96), *inputs, expect=[np.tile(random(37), (5, 1))], **sizes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"N": 36}, "'B' must have as many elements"),
        ({"K": 95}, "sizes of 'A'"),
        ({"block_size": 0}, "must be positive"),
        ({"weight_prepacked": 1}, "weight_prepacked"),
    ],
)
def test_a_faulty_layer_is_refused(change, message):
    operands, sizes = layer()
    with pytest.raises(tw.Error, match=message):
        ours("MatMulNBits", random(5, 96), *stored(operands), **sizes | change)


@pytest.mark.parametrize(("kind", "depth", "block"), [(0, 128, 64), (1, 96, 64), (1, 35, 16)])
def test_bitsandbytes(kind, depth, block):
    """ONNX Runtime's CPU kernel misreads the matrix without `transB`."""
    weights = stored([octets((37 * depth + 1) // 2), random(-(-37 * depth // block))])
    sizes = {"K": depth, "N": 37, "block_size": block, "quant_type": kind}
    check("MatMulBnb4", random(2, 3, depth), *weights, **sizes)
    (matrix,), x = theirs("MatMulBnb4", np.eye(depth, dtype=np.float32), *weights, **sizes), random(3, 37)
    check("MatMulBnb4", x, *weights, transB=0, expect=[x @ matrix.T], **sizes)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True), (2, True)])
def test_gathering_from_bytes(bits, has_zeros):
    table = stored(
        [octets(21, 40 * bits // 8), random(21, 3), octets(21, -(-3 * bits // 8)) if has_zeros else None]
    )
    indices = np.array([[0, 20, -1], [-21, 21, -22]])
    check("GatherBlockQuantized", table[0], indices, *table[1:], bits=bits, block_size=16, forms=("dynamic",))


@pytest.mark.parametrize(
    ("dtype", "axis", "along", "has_zeros"),
    [
        (ml_dtypes.int4, 0, 1, False),
        (ml_dtypes.uint4, 0, 1, False),
        (ml_dtypes.int4, 1, -1, True),
        (ml_dtypes.uint4, -1, 0, True),
    ],
)
def test_gathering_from_nibbles(dtype, axis, along, has_zeros):
    shape = (21, 3) if along else (2, 40)
    zeros = octets(*shape).astype(dtype) if has_zeros else None
    data, *tables = stored([octets(21, 40).astype(dtype), random(*shape, dtype=np.float16), zeros])
    attributes = {"gather_axis": axis, "quantize_axis": along, "block_size": 16, "tolerance": 1e-3}
    check("GatherBlockQuantized", data, i32([[0, 20], [-3, 99]]), *tables, **attributes)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, ml_dtypes.int4])
def test_linear_quantisation(dtype):
    steps = Const(np.float32([0.3, 1e-5, 0.07])), Const(np.array([1, 0, 5]).astype(dtype))
    check("DequantizeLinear", Const(octets(3, 40).astype(dtype)), *steps, axis=0)
    if np.dtype(dtype).itemsize == 2:
        check("QuantizeLinear", random(40, 3), *steps)
