"""A result is as accurate as its own window allows, whatever else lies in its tile."""

import numpy as np
import pytest
from support import graphs
from support.graphs import random

from tilewright.ir.composites.convolution import convolve
from tilewright.kernels.cpu.winograd_schedule import WinogradForm
from tilewright.targets.cpu import CpuTarget


@pytest.fixture(params=[(size, target) for size in (2, 4) for target in graphs.CPU_TARGETS], ids=str)
def compiled(request, monkeypatch):
    size, target = request.param
    monkeypatch.setattr(CpuTarget, "choose_form", lambda *_: WinogradForm(size))

    def compile(x, w, dynamic=()):
        def layer(x):
            return convolve(x, x.builder.constant(w), [1, 1], [1, 1], [(1, 1)] * 2)

        model = graphs.compiled(layer, x, dynamic=dynamic, target=target)
        assert model.program.kernels[0].name == "winograd_0"
        return model

    return compile


def convolved(x, w):
    padded = np.pad(x.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)])
    taps = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.einsum("nhwcij,ijcf->nhwf", taps, w.astype(np.float64))


def assert_local(model, x, w):
    with np.errstate(invalid="ignore"):
        actual, expected, scale = model(x)[0], convolved(x, w), convolved(np.abs(x), np.abs(w))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert (np.abs(actual[finite] - expected[finite]) <= 2e-5 * scale[finite]).all()


@pytest.mark.one_in(7)
@pytest.mark.parametrize("dynamic", [(), (2, 9, 11)])
def test_an_outlier_reaches_only_the_windows_that_hold_it(compiled, dynamic):
    x, w = random(2, 9, 11, 19), random(3, 3, 19, 70) / 16
    w[1, 1, :, ::2] = 0
    model = compiled(x, w, dynamic)
    for value in [np.nan, np.inf, -np.inf, -3.4e38, 1e9, 1e5, 1e3, 200]:
        for place in [(0, 0, 0, 0), (0, 3, 4, 7), (1, 5, 6, 16), (1, 8, 10, 18)]:
            spoilt = x.copy()
            spoilt[place] = value
            assert_local(model, spoilt, w)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("factor", [0, 1e-6, 1e6, 1e30])
def test_regions_of_different_size_do_not_mix(compiled, factor):
    x, w = random(1, 12, 12, 16), random(3, 3, 16, 16)
    x[:, 3:10, 5:] *= factor
    assert_local(compiled(x, w), x, w)


def test_an_outlier_is_seen_beside_a_channel_in_larger_units(compiled):
    x, w = random(1, 8, 8, 16), random(3, 3, 16, 16)
    x[..., 0] *= 1e7
    w[:, :, 0] /= 1e7
    w[:, :, 1] = 0
    x[0, 2, 2, 5], x[0, 6, 6, 1] = 1e6, 3e38
    assert_local(compiled(x, w), x, w)


def test_an_infinite_weight_gives_infinities(compiled):
    x, w = random(1, 8, 8, 16), random(3, 3, 16, 16)
    w[1, 1, 3, 3] = np.inf
    assert_local(compiled(x, w), x, w)
