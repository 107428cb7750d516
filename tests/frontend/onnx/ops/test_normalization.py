import numpy as np
import pytest
from support.onnx_models import check_op, f32, random, run_op

from tilewright.base.errors import Error


@pytest.mark.one_in(3)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("axis", [None, 0, 2])
def test_softmax_by_opset(op, opset, axis):
    check_op(op, random(2, 3, 4), opset=opset, axis=axis)


def test_softmax_holds_on_masks_and_offsets():
    check_op("Softmax", f32([[-np.inf, 0, 0], [1e4, 1e4, -3e38]]), expect=f32([[0, 0.5, 0.5], [0.5, 0.5, 0]]))


def test_log_softmax_keeps_a_probability_near_one():
    x = f32([[0, -20, -np.inf], [3, 3, 3]])
    expect = f32([[-np.exp(-20), -20, -np.inf], [-np.log(3)] * 3])
    check_op("LogSoftmax", x, expect=expect, atol=0)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layer_normalization(axis):
    x = random(3, 5, 7)
    scale, bias = (random(*x.shape[axis:], seed=seed) for seed in (1, 2))
    check_op("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.1, outputs=3)
    check_op("LayerNormalization", x, scale, axis=axis)
    check_op("RMSNormalization", x, scale, axis=axis, opset=23)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_layer_normalization_of_a_constant_is_zero(dtype):
    x = np.full((2, 77), 1234, dtype)
    check_op("LayerNormalization", x, np.ones(77, dtype), expect=np.zeros_like(x))


def test_instance_and_group_normalization():
    operands = random(2, 6, 3, 5), random(6), random(6, seed=1)
    check_op("InstanceNormalization", *operands, epsilon=0.1)
    check_op("GroupNormalization", *operands, num_groups=3, opset=21)


def statistics(*shape):
    return [np.abs(random(*shape, seed=seed)) + 0.5 for seed in range(4)]


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 5, 7)])
@pytest.mark.parametrize("opset", [7, 9, 15])
def test_batch_normalization(shape, opset):
    check_op("BatchNormalization", random(*shape), *statistics(3), epsilon=0.1, opset=opset)


def test_batch_normalization_of_each_element():
    check_op("BatchNormalization", random(2, 3, 5), *statistics(3, 5), spatial=0, opset=7)


def test_batch_normalization_in_training():
    check_op("BatchNormalization", random(2, 3, 5), *statistics(3), training_mode=1, momentum=0.7, outputs=3)
    with pytest.raises(Error, match="only 1 of its outputs"):
        run_op("BatchNormalization", random(2, 3, 5), *statistics(3), opset=9, outputs=5)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LRN", {"size": 3, "alpha": 0.5}),
        ("LpNormalization", {"p": 1, "axis": 1}),
        ("MeanVarianceNormalization", {"axes": [1, 3]}),
    ],
)
def test_the_older_normalizations(op, attributes):
    check_op(op, random(2, 5, 3, 7), **attributes)


def test_opset_18_scales_by_group():
    check_op("GroupNormalization", random(2, 6, 5), random(3), random(3, seed=1), num_groups=3, opset=18)
