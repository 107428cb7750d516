import numpy as np
import pytest
from support.onnx_models import Const, assert_close, check_op, f32, op_model, random, run_onnxruntime, run_op

from tilewright import Error

GEOMETRIES = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
    {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"strides": [3, 2], "auto_pad": "VALID"},
]
CEILINGS = [
    {"strides": [2, 2], "ceil_mode": 1},
    {"strides": [3, 4], "pads": [1, 1, 2, 1], "ceil_mode": 1},
    {"strides": [2, 3], "dilations": [2, 2], "pads": [0, 1, 1, 0], "ceil_mode": 1},
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_conv(geometry):
    check_op("Conv", random(2, 5, 8, 7), Const(random(6, 5, 3, 2)), random(6), **geometry)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("group", "filters"), [(2, 4), (6, 6), (6, 12)])
def test_conv_in_groups(group, filters):
    check_op("Conv", random(2, 6, 5, 7), Const(random(filters, 6 // group, 3, 3)), group=group, pads=[1] * 4)


@pytest.mark.parametrize("spatial", [(9,), (4, 5, 6)])
def test_conv_of_other_ranks_with_weights_as_an_input(spatial):
    check_op("Conv", random(2, 3, *spatial), random(5, 3, *[2] * len(spatial)), forms=["static"])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("geometry", GEOMETRIES + CEILINGS)
def test_max_pool(geometry):
    check_op("MaxPool", random(2, 5, 8, 7) - 3, kernel_shape=[3, 2], opset=22, **geometry)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_indices(order):
    x = f32(random(2, 3, 8, 7, dtype=np.int8))
    check_op("MaxPool", x, kernel_shape=[3, 2], storage_order=order, outputs=2, **GEOMETRIES[1])


@pytest.mark.one_in(4)
@pytest.mark.parametrize("geometry", GEOMETRIES + CEILINGS)
@pytest.mark.parametrize("include", [0, 1])
def test_average_pool(geometry, include):
    x = random(2, 5, 8, 7)
    check_op("AveragePool", x, kernel_shape=[3, 2], count_include_pad=include, opset=22, **geometry)


def test_the_overhang_of_an_edge_window_is_not_counted():
    options = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    check_op("AveragePool", f32([[[1, 2, 3, 4, 5]]]), expect=f32([[[1.5, 3.5, 5]]]), **options)


def test_an_empty_batch():
    assert run_op("Conv", random(0, 3, 5, 5), Const(random(4, 3, 3, 3)), form="dynamic")[0].shape == (
        0,
        4,
        3,
        3,
    )


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pools(op):
    check_op(op, random(2, 3, 5, 7))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pool(p):
    check_op("LpPool", random(2, 5, 8, 7), kernel_shape=[3, 2], p=p, forms=["dynamic"], **CEILINGS[0])
    check_op("GlobalLpPool", random(2, 5, 8, 7), p=p, forms=["dynamic"])


def test_an_average_on_which_runtimes_disagree_is_refused():
    options = {"kernel_shape": [2], "dilations": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    check_op("AveragePool", random(1, 2, 6), **options)
    with pytest.raises(Error, match="give pads, even of 0"):
        check_op("AveragePool", random(1, 2, 7), **options)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("op", "outputs"), [("AveragePool", 1), ("MaxPool", 2)])
def test_a_window_far_larger_than_the_image_visits_only_the_image(op, outputs):
    """A visit to each of the 10^12 taps would not end."""
    x, side = random(2, 3, 7, 5), [10**6] * 2
    options = {"kernel_shape": side, "strides": side, "ceil_mode": 1, "outputs": outputs}
    expected = run_onnxruntime(*op_model(op, x, kernel_shape=[7, 5], outputs=outputs))
    for form in ("static", "dynamic", "constant"):
        assert_close(run_op(op, x, form=form, **options), expected)


def test_a_huge_window_that_fits_one_axis_and_overhangs_the_other():
    x = random(1, 2, 90, 9)
    check_op("AveragePool", x, kernel_shape=[40, 40], strides=[40, 40], pads=[3, 2, 1, 0], ceil_mode=1)
