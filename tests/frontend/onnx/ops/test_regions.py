import numpy as np
import pytest
from support.onnx_models import check_op, f32, i64, random, run_op

import tilewright as tw

X = random(2, 3, 9, 11)
BOXES = f32([[0, 0, 20, 16], [3.3, 2.1, 7.4, 12.9], [-6, 9, 5, 30], [4, 4, 4, 4], [40, 40, 50, 50]])
IMAGES = i64([1, 0, 1, 0, 1])


@pytest.mark.one_in(4)
@pytest.mark.parametrize(("mode", "ratio", "opset"), [("avg", 0, 16), ("avg", 2, 10), ("max", 0, 16)])
def test_roi_align(mode, ratio, opset):
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "opset": opset}
    check_op("RoiAlign", X, BOXES, IMAGES, mode=mode, sampling_ratio=ratio, **options)


def test_roi_align_of_an_image_that_does_not_exist():
    with pytest.raises(tw.Error):
        run_op("RoiAlign", X, BOXES, IMAGES + 1, sampling_ratio=1)


def test_max_roi_pool():
    check_op("MaxRoiPool", X, f32(np.column_stack([IMAGES, BOXES])), pooled_shape=[2, 3], spatial_scale=0.5)
