import numpy as np
import pytest
from support.graphs import GPU_TARGETS, compiled, random

from tilewright.base.dtypes import DType
from tilewright.graph.split_reductions import GPU_LONG_ROW
from tilewright.ir.composites import mean, softmax
from tilewright.ir.composites.convolution import reduce_taps, windows
from tilewright.ir.tensor import elementwise


def layer_norm(x, axes=(-1,)):
    centred = x - mean(x, axes)
    return centred * (1 / elementwise("sqrt", mean(centred * centred, axes) + 1e-5))


@pytest.mark.one_in(22)
@pytest.mark.parametrize("dynamic", [(), (5, 37, 19)])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1), (0, 1, 2)])
def test_any_axes(check, axes, dynamic):
    def reductions(x):
        return x.reduce("add", axes), x.reduce("max", axes), softmax(x, axes), layer_norm(x, axes)

    check(reductions, random(5, 37, 19), dynamic=dynamic)


@pytest.mark.parametrize("length", [2, 16, 129, 1000, 70001])
@pytest.mark.parametrize("function", [lambda x: softmax(x, [-1]), layer_norm])
def test_a_chain_over_rows_is_one_kernel_with_its_producers(check, target, function, length):
    kernels = None if target in GPU_TARGETS and length >= GPU_LONG_ROW else 1  # Those are cut into chunks.
    check(lambda x, y: function(x + y) * 2, random(5, length), random(length), kernels=kernels)


@pytest.mark.parametrize("function", [lambda x: softmax(x, [-1]), layer_norm])
def test_one_long_row_goes_in_chunks(check, function):
    check(lambda x, y: function(x + y) * 2, random(1, 20001), random(20001))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if not dtype.is_small])
def test_types(check, dtype):
    kinds = ["max", "min"] if dtype is DType.bool else ["max", "min", "add", "mul"]
    check(lambda x: [x.reduce(kind, [axis]) for kind in kinds for axis in (0, 1)], random(3, 5, dtype=dtype))


def test_empty_rows_give_the_identity(target):
    model = compiled(
        lambda x: (x.reduce("add", [1]), x.reduce("max", [1])), random(2, 3), dynamic=[3], target=target
    )
    total, largest = model(random(2, 0))
    assert total.tolist() == [[0], [0]] and largest.tolist() == [[-np.inf], [-np.inf]]


def test_masks_large_offsets_and_nan(check):
    x = random(4, 150)
    x[0, :100], x[1], x[2, 7] = -np.inf, x[1] * 1e30, np.nan
    check(lambda x: (softmax(x * 0.3, [1]), x.reduce("max", [1]), x.reduce("min", [0])), x)
    check(layer_norm, np.full((2, 96), 1234, np.float32))


@pytest.mark.parametrize("dynamic", [(), (9, 23)])
def test_padding_counts_in_a_maximum(check, dynamic):
    def pool(x):
        return reduce_taps(windows(x, (3, 3), (2, 1), (1, 2), [(1, 1), (2, 2)], fill=0), "max")

    check(pool, -np.abs(random(2, 9, 23, 21)), dynamic=dynamic, kernels=1)
