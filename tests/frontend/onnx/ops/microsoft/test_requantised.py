"""The QLinear family, against ONNX Runtime. The scales are such that few results lie near a tie."""

import numpy as np
import pytest
from onnx import helper
from support.microsoft import check, codes, ours, step, theirs, vendor_model
from support.onnx_models import Const, check_model, f32, random

import tilewright as tw

pytestmark = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


@pytest.mark.parametrize(("op", "scale"), [("QLinearAdd", 0.0713), ("QLinearMul", 0.1937)])
def test_arithmetic(op, scale, dtype):
    a, b, last = step(0.0517, 3, dtype), step(0.0331, -7, dtype), step(scale, 11, dtype)
    check(op, codes(dtype, 3, 5, 19), *a, codes(dtype, 5, 1), *b, *last, forms=("static", "dynamic"))
    x, y, zero = codes(dtype, 40), codes(dtype), Const(dtype(0))
    expected = theirs(op, x, a[0], zero, y, b[0], zero, last[0], zero)
    check(op, x, a[0], None, y, b[0], None, last[0], expect=expected)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("op", "scale", "attributes"),
    [
        ("QLinearSigmoid", 0.0041, {}),
        ("QLinearLeakyRelu", 0.0313, {"alpha": 0.3}),
        ("QLinearSoftmax", 1 / 256, {"opset": 13}),
        ("QLinearSoftmax", 0.0093, {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", 0.0093, {"opset": 11, "axis": 2}),
        ("QLinearSoftmax", 0.0093, {"opset": 11}),
        ("QLinearGlobalAveragePool", 0.0113, {}),
        ("QLinearGlobalAveragePool", 0.0113, {"channels_last": 1}),
        ("QLinearAveragePool", 0.0313, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", 0.0313, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        (
            "QLinearAveragePool",
            0.0313,
            {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "channels_last": 1},
        ),
        (
            "QLinearAveragePool",
            0.0313,
            {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        ),
        ("QLinearAveragePool", 0.0313, {"kernel_shape": [2, 3], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_one_operand(op, scale, attributes, dtype):
    last = step(scale, -128 if "Soft" in op or "Sig" in op else 5, dtype)
    model, inputs = vendor_model(op, codes(dtype, 2, 5, 7, 9), *step(0.0517, 3, dtype), *last)
    model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    check_model(model, inputs)


def test_reduce_mean(dtype):
    x, (scale, zero), last = codes(dtype, 3, 5, 7), step(0.0517, 3, dtype), step(0.0313, 5, dtype)
    steps = (x.astype(float) - zero.array).mean((0, 2)) * scale.array / last[0].array
    expected = (np.rint(steps) + last[1].array).astype(dtype)
    check("QLinearReduceMean", x, scale, zero, *last, axes=[0, -1], keepdims=0, expect=[expected])


def test_concat_and_where(dtype):
    a, b = (codes(dtype, 3, 20), *step(0.0517, 3, dtype)), (codes(dtype, 1, 20), *step(0.0331, -7, dtype))
    check("QLinearConcat", *a[1:], *a, *b, axis=-2, forms=("static", "dynamic"))
    check("QLinearWhere", random(3, 20, dtype=bool), *a, *b, *step(0.0413, 9, dtype))


def test_max_pool(dtype):
    check(
        "NhwcMaxPool",
        codes(dtype, 2, 7, 9, 5),
        kernel_shape=[3, 2],
        strides=[2, 2],
        pads=[1] * 4,
        ceil_mode=1,
    )


@pytest.mark.parametrize(("last", "group"), [(0, 1), (1, 1), (1, 6)])
def test_convolution(last, group, dtype):
    weights = (
        Const(codes(np.int8, 6, 6 // group, 3, 3) // 2),
        Const(f32(np.arange(6) + 7) / 997),
        Const(np.int8(0)),
    )
    operands = (
        *step(0.0517, 3, dtype),
        *weights,
        *step(0.1713, 5, dtype),
        Const(random(6, dtype=np.int32) * 99),
    )
    check("QLinearConv", codes(dtype, 2, 6, 7, 6), *operands, channels_last=last, group=group, pads=[1] * 4)


def test_faulty_operands_are_refused(dtype):
    x, (scale, zero) = codes(dtype, 4), step(0.1, 0, dtype)
    for operands, message in [
        ((random(4), scale, zero, scale, zero), "must be of type i8 or u8"),
        ((x, Const(f32([1, 2])), zero, scale, zero), "must be one number"),
        ((x, scale, zero), "a scale is missing"),
        ((x, scale, Const(np.int32(0)), scale, zero), "a zero point is i32"),
    ]:
        with pytest.raises(tw.Error, match=message):
            ours("QLinearSigmoid", *operands)
