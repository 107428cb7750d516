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
