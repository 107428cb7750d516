import numpy as np
import pytest
from support.onnx_models import check_op, f32, i64, random


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 7)),
        ((2, 3, 5), (5,)),
        ((2, 3, 5), (5, 7)),
        ((3, 5), (2, 5, 7)),
        ((2, 1, 3, 5), (4, 5, 7)),
        ((3, 0), (0, 7)),
    ],
)
def test_matmul(left, right):
    a, b = random(*left), random(*right, seed=1)
    check_op("MatMul", a, b, expect=np.asarray(a.astype(np.float64) @ b, np.float32))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("flip_a", [0, 1])
@pytest.mark.parametrize("flip_b", [0, 1])
@pytest.mark.parametrize("bias", [None, (), (7,), (3, 1)])
def test_gemm(flip_a, flip_b, bias):
    a, b = random(5, 3) if flip_a else random(3, 5), random(7, 5) if flip_b else random(5, 7)
    c = None if bias is None else random(*bias)
    check_op("Gemm", a, b, c, alpha=0.5, beta=-2.0, transA=flip_a, transB=flip_b)


def test_gemm_of_integers_with_a_fraction():
    check_op("Gemm", i64([[2, 4]]), i64([[3], [5]]), i64([1]), alpha=0.5, expect=i64([[14]]))


def test_gemm_of_other_ranks():
    a, b = random(2, 5, 3), random(5, 7)
    check_op("Gemm", a, b, transA=1, opset=29, expect=f32(np.einsum("bkm,kn->bmn", a, b, dtype="f8")))
    check_op("Gemm", b[:, 0], b, transA=1, opset=29, expect=f32(b[:, 0].astype("f8") @ b))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 7, 7), (0, 0)])
def test_determinants(shape):
    x = random(*shape)
    check_op("Det", x, expect=np.asarray(np.linalg.det(x.astype(np.float64)), np.float32), atol=1e-3)


def test_a_singular_matrix_and_one_that_needs_a_swap():
    x = np.array([[[0, 1], [0, 2]], [[0, 3], [2, 1]]], np.float32)
    check_op("Det", x, expect=np.array([0, -6], np.float32))
