import pytest
from support.onnx_models import Const, check_op, f32, i64, random, run_op

import tilewright as tw


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    "geometry",
    [
        {"dilations": [2, 1], "pads": [1, 0, 2, 1]},
        {"strides": [3, 2], "pads": [1, 0, 0, 1], "group": 2},
        {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]},
        {"strides": [2, 5], "dilations": [3, 2], "group": 6},
        {"strides": [2, 3], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 3], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [10, 13]},
    ],
)
def test_conv_transpose(geometry):
    weights, bias = Const(random(6, 2, 3, 4)), random(2 * geometry.get("group", 1))
    check_op("ConvTranspose", random(2, 6, 5, 7), weights, bias, forms=["static", "dynamic"], **geometry)


def test_conv_transpose_with_a_long_stride():
    check_op("ConvTranspose", random(1, 5, 9), Const(random(5, 3, 16)), strides=[8], pads=[4, 4])


def test_columns_to_image():
    check_op("Col2Im", random(2, 18, 12), [7, 6], [3, 2], strides=[2, 1], dilations=[1, 3], pads=[1, 0, 1, 0])


def test_max_unpool():
    x, geometry = f32([[[1, 2]]]), {"kernel_shape": [2], "strides": [2]}
    check_op("MaxUnpool", x, i64([[[1, 2]]]), **geometry)
    with pytest.raises(tw.Error):
        run_op("MaxUnpool", x, i64([[[1, 4]]]), **geometry)
