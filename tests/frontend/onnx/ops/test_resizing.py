import numpy as np
import pytest
from support.onnx_models import Const, check_op, f32, random, run_op

import tilewright as tw

X = random(2, 3, 7, 6)
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.one_in(7)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales(mode, transform):
    options = {"mode": mode, "coordinate_transformation_mode": transform}
    check_op("Resize", X, None, Const(f32([1, 1, 2, 0.875])), forms=["dynamic"], **options)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    check_op("Resize", X, None, None, [2, 3, 3, 4], mode=mode, antialias=1, exclude_outside=1)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    check_op("Resize", X, None, None, [9, 4], axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy)


def test_cropping_beyond_the_edge():
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    roi = Const(f32([0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4]))
    check_op("Resize", X, roi, None, [2, 3, 5, 4], mode="linear", **options)


def test_a_source_before_the_first_element_is_clamped():
    check_op(
        "Resize", f32([1, 2, 3]), None, Const(f32([2])), nearest_mode="floor", expect=f32([1, 1, 1, 2, 2, 3])
    )


def test_a_scale_that_is_stored_as_slightly_less():
    check_op("Resize", random(2, 10), None, Const(f32([1, 0.7])), mode="linear")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_versions(mode):
    check_op("Upsample", X, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7, forms=["dynamic"])
    check_op("Resize", X, Const(f32([1, 1, 0.625, 3])), mode=mode, opset=10, forms=["static"])


@pytest.mark.parametrize("scale", [0, -1, np.nan])
def test_bad_scales_are_refused(scale):
    with pytest.raises(tw.Error, match="must be positive"):
        run_op("Resize", random(4), None, Const(f32([scale])))
