import numpy as np
import pytest
from support.onnx_models import assert_close, check_op, f32, i64, random, run_op


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_running_sums(exclusive, reverse):
    check_op("CumSum", random(3, 19, 5), -2, exclusive=exclusive, reverse=reverse)


def test_an_exclusive_product_does_not_divide():
    check_op("CumProd", f32([2, 0, 3]), 0, exclusive=1, opset=26, expect=f32([1, 2, 0]))


def test_a_running_sum_of_nothing():
    check_op("CumSum", random(2, 0), 1, exclusive=1, reverse=1, expect=random(2, 0))


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 1), (np.int32, 0), (np.int64, 1)])
def test_top_k(dtype, largest):
    check_op("TopK", random(3, 37, 2, dtype=dtype), [5], axis=1, largest=largest, outputs=2)


def test_top_k_puts_nan_first_and_takes_zeros_as_equal():
    x = f32([-0.0, 0.0, -np.nan, np.inf, -1])
    assert_close(run_op("TopK", x, [4], outputs=2), [x[[2, 3, 0, 1]], i64([2, 3, 0, 1])])


def test_k_as_an_attribute():
    check_op("TopK", random(2, 9), k=3, opset=9, outputs=2)


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax(opset):
    check_op("Hardmax", random(2, 3, 5).round(), axis=1, opset=opset)
