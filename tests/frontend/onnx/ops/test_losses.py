import numpy as np
import pytest
from support.onnx_models import check_op, f32, i64, random, run_op

from tilewright import Error


@pytest.mark.one_in(3)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy_with_weights_and_an_ignored_label(reduction):
    labels = i64([[0, -100, 4], [2, 2, -100]])
    options = {"reduction": reduction, "ignore_index": -100, "outputs": 2}
    check_op("SoftmaxCrossEntropyLoss", random(2, 5, 3), labels, abs(random(5)), **options)


def test_an_ignored_row_may_hold_anything():
    logs = f32([[np.nan, -np.inf], [-1, -2]])
    check_op("NegativeLogLikelihoodLoss", logs, i64([7, 1]), ignore_index=7, opset=13, expect=f32(2))


def test_a_label_out_of_range_fails_the_run():
    with pytest.raises(Error, match="out of range"):
        run_op("NegativeLogLikelihoodLoss", random(2, 3), i64([0, 3]))
