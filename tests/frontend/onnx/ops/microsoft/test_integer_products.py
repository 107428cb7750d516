"""Products of codes, against ONNX Runtime. Weights have 7 bits, or its sums would saturate on some CPUs."""

import numpy as np
import pytest
from support.microsoft import check, codes, step
from support.onnx_models import Const, random

TYPES = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def weights(dtype, *shape, each=()):
    """The codes, their scales and their zero points."""
    return [
        Const(x) for x in (codes(dtype, *shape) // 2, np.abs(random(*each)) / 99, codes(dtype, *each) // 8)
    ]


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("left", "right"), TYPES)
def test_gemm(left, right):
    first, bias = step(0.0517, 3, left), Const(random(21, dtype=np.int32) * 99)
    b = weights(right, 21, 40, each=[21])
    check("QGemm", codes(left, 5, 40), *first, *b, bias, *step(0.7131, 5, left), transB=1, forms=("dynamic",))
    check(
        "QGemm",
        codes(left, 40, 5),
        *first,
        *weights(right, 40, 21),
        random(5, 1, dtype=np.int32),
        transA=1,
        alpha=0.3,
    )


@pytest.mark.parametrize(("left", "right"), TYPES)
def test_integers_to_float(left, right):
    (a_scale, a_zero), (b, b_scale, b_zero) = step(0.0517, 3, left), weights(right, 40, 21, each=[21])
    a = codes(left, 2, 5, 40)
    check("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, random(21))
    check("MatMulIntegerToFloat", a, b, b_scale, a_scale)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shape", [(2, 5, 40), (40,)])
def test_dynamic_matmul(dtype, shape):
    check(
        "DynamicQuantizeMatMul",
        random(*shape),
        *weights(dtype, 40, 21, each=[21]),
        random(21),
        forms=("dynamic",),
    )


def test_sixteen_bits():
    check("MatMulInteger16", random(2, 5, 40, dtype=np.int16) * 999, random(40, 21, dtype=np.int16) * 999)
