import pytest
from support.onnx_models import Const, check_op, random


@pytest.mark.one_in(12)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
)
def test_grid_sample(mode, padding, corners):
    options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    check_op("GridSample", random(2, 3, 5, 7), random(2, 4, 6, 2) * 2, forms=["dynamic"], **options)


def test_grid_sample_of_a_volume():
    check_op("GridSample", random(2, 3, 5, 7, 4), random(2, 4, 6, 2, 3))


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    check_op("AffineGrid", random(2, 3, 4), [2, 1, 3, 5, 4], align_corners=corners)


def test_deformable_conv():
    x, weights, offset, mask = (
        random(2, 6, 5, 7),
        random(4, 3, 3, 2),
        random(2, 36, 5, 3),
        random(2, 18, 5, 3),
    )
    geometry = {"group": 2, "offset_group": 3, "pads": [1, 0, 1, 0], "strides": [1, 2], "opset": 22}
    check_op("DeformConv", x, Const(weights), offset, random(4), mask, **geometry)
