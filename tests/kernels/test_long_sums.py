"""Equal terms are the worst case of a sum: one chain of 2^18 of them is off by 2e-3."""

import numpy as np
import pytest
from support import graphs

from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, mean, softmax
from tilewright.ir.composites.convolution import convolve

pytestmark = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
LONG = (1 << 18) + 3


def assert_accurate(function, arrays, expected, dynamic, length=LONG):
    for target in graphs.CPU_TARGETS:
        model = graphs.compiled(function, *arrays, dynamic=[length] * dynamic, target=target)
        np.testing.assert_allclose(model(*arrays)[0], expected, rtol=1e-5)


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("length", "columns"), [(LONG, 70), (1 << 22, 4), (LONG, 1)])
def test_a_deep_product(dynamic, length, columns):
    arrays = [tenths(length, columns)]
    assert_accurate(lambda x: matmul(x.transpose([1, 0]), x), arrays, length / 100, dynamic, length)


@pytest.mark.one_in(2)
def test_a_deep_product_with_packed_weights(dynamic):
    w = tenths(LONG, 20)
    assert_accurate(lambda x: matmul(x, x.builder.constant(w)), [tenths(7, LONG)], LONG / 100, dynamic, 7)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("groups", [1, 4])
def test_a_convolution_with_a_long_filter(dynamic, groups):
    def layer(x):
        return convolve(x, x.builder.constant(tenths(LONG, 4 // groups, 4)), [1], [1], [(0, 0)], groups)

    assert_accurate(layer, [tenths(1, LONG + 2, 4)], LONG * 4 / groups / 100, dynamic, LONG + 2)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1 << 24,), [0]),
        ((LONG, 5), [0]),
        ((2, LONG, 20), [1]),
        ((LONG, 2, 3), [0, 2]),
        ((LONG, 3), [0, 1]),
    ],
)
def test_a_mean(dynamic, shape, axes):
    assert_accurate(lambda x: mean(x, axes), [tenths(*shape)], 0.1, dynamic, max(shape))


@pytest.mark.parametrize("shape", [(LONG,), (LONG, 3)])
def test_a_scan(dynamic, shape):
    x = tenths(*shape)
    assert_accurate(lambda x: x.apply(p.Scan("add", 0)), [x], x.cumsum(0, np.float64), dynamic)


def test_attention_over_many_keys(dynamic):
    def attention(q, k, v):
        return matmul(softmax(matmul(q, k.transpose([0, 2, 1])), [2]), v)

    keys = tenths(1, LONG, 16)
    keys[0, 0] = 1
    assert_accurate(attention, [tenths(1, 5, 16), keys, tenths(1, LONG, 16)], 0.1, dynamic)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_a_value_that_is_not_finite_stays(dynamic, special):
    x = tenths(LONG, 4)
    x[700, 1] = special
    wide = x.astype(np.float64)
    assert_accurate(lambda x: x.reduce("add", [0]), [x], wide.sum(0, keepdims=True), dynamic)
    assert_accurate(lambda x: x.apply(p.Scan("add", 0)), [x], wide.cumsum(0), dynamic)
    assert_accurate(lambda x: matmul(x.transpose([1, 0]), x), [x], wide.T @ wide, dynamic)
