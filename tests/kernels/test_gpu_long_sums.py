"""Sums of one value, whose roundings all lean one way, and of random values, which show a misplaced run."""

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, HOPPER, check, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir.composites import matmul, mean, softmax
from tilewright.ir.composites.convolution import convolve
from tilewright.kernels.gpu import long_sums
from tilewright.kernels.knobs import Knobs

on_each_gpu = pytest.mark.parametrize("gpu", GPU_TARGETS)


def gram(x):
    return matmul(x.move_axis(-1, -2), x, DType.f32)


def attention(q, k, v):
    return matmul(softmax(matmul(q, k.move_axis(-1, -2)), [-1]), v)


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


def assert_accurate(function, *arrays, expected, **options):
    np.testing.assert_allclose(compiled(function, *arrays, **options)(*arrays)[0], expected, rtol=1e-5)


@pytest.mark.one_in(4)
@on_each_gpu
@pytest.mark.parametrize("dynamic", [[], [8200]])
def test_a_deep_product_that_is_not_split(gpu, dynamic):
    assert_accurate(gram, tenths(2, 8200, 16), expected=82, target=gpu, dynamic=dynamic)


@on_each_gpu
def test_a_deep_convolution(gpu):
    def function(x):
        return convolve(x, x.builder.constant(tenths(3, 3, 1001, 8)), [1, 1], [1, 1], [(0, 0)] * 2)

    assert_accurate(function, tenths(1, 4, 4, 1001), expected=90.09, target=gpu)


@pytest.mark.one_in(2)
@on_each_gpu
def test_attention_over_many_keys(gpu):
    arrays = tenths(1, 3, 4), tenths(1, 8200, 4), tenths(1, 8200, 4)
    assert_accurate(attention, *arrays, expected=0.1, target=gpu, dynamic=[8200])


@pytest.mark.one_in(2)
@on_each_gpu
@pytest.mark.parametrize("shape", [(1, 1 << 18, 1), (2, 1 << 17, 3)])
def test_a_long_mean(gpu, shape):
    assert_accurate(lambda x: mean(x, [1]), tenths(*shape), expected=0.1, target=gpu, dynamic=shape[1:2])


@pytest.fixture
def short_runs(monkeypatch):
    """So that a simulation goes through several. Hopper takes its own main loop."""
    choose = Knobs.choose

    def forced(self, *arguments):
        self.given = {"warpgroups": 1}
        return choose(self, *arguments)

    monkeypatch.setattr(Knobs, "choose", forced)
    monkeypatch.setattr(long_sums, "LONGEST_CHAIN", 8)
    monkeypatch.setattr(long_sums, "RUN", 32)


TYPES = [*((gpu, DType.f32) for gpu in GPU_TARGETS), ("cuda:sm_80", DType.f16), (HOPPER, DType.bf16)]


@pytest.mark.one_in(8)
@pytest.mark.parametrize(("gpu", "dtype"), TYPES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_runs_of_a_product_cover_its_depth(short_runs, gpu, dtype, dynamic):
    x = random(2, 101 if dtype is DType.f32 else 1101, 72, dtype=dtype)
    model = check(gram, x, target=gpu, dynamic=x.shape[1:2] * dynamic)
    for depth in (0, 1, 64) * dynamic:
        part = x[:, :depth].astype(np.float64)
        np.testing.assert_allclose(model(x[:, :depth])[0], part.swapaxes(1, 2) @ part, 1e-5, 1e-4)


@pytest.mark.one_in(4)
@pytest.mark.parametrize(("gpu", "dtype"), TYPES)
def test_earlier_runs_follow_a_rising_peak(short_runs, gpu, dtype):
    keys = 133 if dtype is DType.f32 else 1101
    q, k, v = (random(1, count, 16, dtype=dtype, seed=n) for n, count in enumerate((5, keys, keys)))
    mask = np.tile(np.linspace(0, 4, keys), (1, 5, 1)).astype(q.dtype)
    mask[0, 0, : keys * 2 // 3] = mask[0, 1, 9:] = -np.inf

    def masked(q, k, v, mask):
        scores = matmul(q, k.move_axis(-1, -2), DType.f32) * 0.25 + mask.cast(DType.f32)
        return matmul(softmax(scores, [-1]).cast(dtype), v)

    check(masked, q, k, v, mask, target=gpu, dynamic=[keys], kernels=1)


@on_each_gpu
def test_an_infinity_stays_one_from_run_to_run(short_runs, gpu):
    a, b = tenths(4, 100), tenths(100, 8)
    a[0, 3], a[1, 99], a[2, 40] = np.inf, -np.inf, np.nan
    check(matmul, a, b, target=gpu)
