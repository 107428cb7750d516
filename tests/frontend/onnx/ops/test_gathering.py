import numpy as np
import pytest
from support.onnx_models import check_op, f32, i64, random, run_op

from tilewright.base.errors import Error


def test_negative_indices_count_from_the_end():
    check_op("Gather", f32([1, 2, 3, 4, 5]), i64([-1, -3, 0]), expect=f32([5, 3, 1]))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [i64(2), i64([]), np.array([[0, -1], [2, 1]], np.int32)])
def test_gather(axis, indices):
    check_op("Gather", random(3, 5, 7), indices, axis=axis)


@pytest.mark.parametrize("axis", [0, -1])
def test_gather_elements(axis):
    check_op("GatherElements", random(10, 11), random(4, 7, dtype=np.int64), axis=axis)


@pytest.mark.parametrize(("shape", "batch_dims"), [((2,), 0), ((5, 3), 0), ((4, 5, 1), 0), ((10, 4, 1), 1)])
def test_gather_nd(shape, batch_dims):
    indices = random(*shape, dtype=np.int64)
    check_op("GatherND", random(10, 11, 12), indices, batch_dims=batch_dims, forms=["static", "constant"])
    check_op("GatherND", random(10, 11, 12), indices.tolist(), batch_dims=batch_dims, forms=["dynamic"])


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("form", ["static", "dynamic", "constant"])
@pytest.mark.parametrize(("index", "count"), [(5, 1), (-6, 70)])
def test_an_index_out_of_range_is_an_error(op, form, index, count):
    with pytest.raises(Error, match="out of range"):
        run_op(op, random(5, 2), np.full((count, 1), index), form=form)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters(reduction):
    indices = i64([[0, -1, 2], [3, 1, 0 if reduction == "none" else 2]])
    check_op("ScatterElements", random(4, 5), indices, random(2, 3), reduction=reduction)
    check_op("ScatterND", random(4, 5, 3), indices[:, :2], random(2, 3), reduction=reduction)


def test_a_mean_of_integers_rounds_down_and_does_not_overflow():
    large = 2**63 - 1
    operands = i64([large, -1, 7]), i64([0, 0, 1]), i64([large, large - 1, -2])
    check_op("ScatterElements", *operands, reduction="mean", opset=29, expect=i64([large - 1, -2, 7]))


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("ScatterElements", [random(3), i64([3]), random(1)]),
        ("ScatterND", [random(3), i64([[-4]]), random(1)]),
        ("TensorScatter", [random(1, 4, 2), random(1, 2, 2), i64([3])]),
        ("ReverseSequence", [random(3, 2), i64([4, 1])]),
        ("ReverseSequence", [random(3, 2), i64([-1, 1])]),
    ],
)
def test_a_place_out_of_range_fails_the_run(op, operands):
    with pytest.raises(Error, match="out of range"):
        run_op(op, *operands, opset=24)


def test_reverse_sequence():
    check_op("ReverseSequence", random(3, 5, 2), i64([5, 1, 3]), batch_axis=0, time_axis=1)
