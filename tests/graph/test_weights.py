"""Weights that are stored narrower than they are computed."""

from functools import reduce

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, assert_matches, build, check, compiled, random
from xdsl.context import Context

from tilewright.base.dtypes import DType
from tilewright.graph.interpreter import interpret
from tilewright.graph.lower_precision import LowerPrecision
from tilewright.ir.composites import matmul
from tilewright.ir.composites.convolution import convolve


def times(weights):
    return lambda x: matmul(x, x.builder.constant(weights))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", [DType.bf16, DType.f16, DType.f32])
def test_weights_take_two_bytes_only_if_that_loses_nothing(dtype):
    weights = random(600, 250, dtype=dtype).astype(np.float32)
    model = check(times(weights), random(9, 600), dynamic=[9])
    assert 1 <= model.program.weights.nbytes / (weights.size * dtype.size) < 1.2
    for rows in (0, 1, 2, 3, 4, 5, 200):
        x = random(rows, 600)
        assert_matches(model(x)[0], (x.astype(np.float64) @ weights).astype(np.float32))


def test_one_inexact_element_keeps_a_weight_wide():
    weights = np.ones((600, 256), np.float32)
    weights[-1, -1] += 2**-20
    x = np.eye(600, dtype=np.float32)[-1:]
    np.testing.assert_array_equal(compiled(times(weights), x)(x)[0], weights[-1:])


def test_narrow_filters_of_a_convolution():
    filters = random(3, 3, 32, 64, dtype=DType.bf16).astype(np.float32)
    check(
        lambda x: convolve(x, x.builder.constant(filters), [2, 2], [1, 1], [(1, 1)] * 2), random(1, 9, 9, 32)
    )


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
@pytest.mark.parametrize("rows", [1, 37])
def test_w8_rounds_each_column_to_its_own_steps(target, rows):
    weights, x = random(600, 250) * np.logspace(-6, 3, 250, dtype=np.float32), random(rows, 600)
    weights[:, 7] = 0
    steps = np.maximum(np.abs(weights).max(axis=0), 1e-30) / 127
    model = compiled(times(weights), x, target=target, precision="w8")
    assert model.program.weights.nbytes < 1.2 * weights.size
    assert_matches(model(x)[0] / steps, (x.astype(np.float64) @ np.rint(weights / steps)).astype(np.float32))


def test_w8_leaves_weights_that_are_not_finite():
    weights, x = random(40, 40), random(2, 40)
    weights[3, 5] = np.inf
    assert_matches(compiled(times(weights), x, precision="w8")(x)[0], x @ weights)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
@pytest.mark.parametrize("depth", [640, 601])
def test_w4_loses_less_than_rounding_by_each_groups_largest_weight(target, depth):
    weights, x = (
        random(depth, 128) * np.logspace(-12, 9, 128, dtype=np.float32),
        np.eye(depth, dtype=np.float32),
    )
    weights[:32, 7] = 0
    groups = np.pad(weights, [(0, -depth % 32), (0, 0)]).reshape(-1, 32, 128)
    steps = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8 + 1e-30
    plain = (np.clip(np.rint(groups / steps), -8, 7) * steps).reshape(-1, 128)[:depth]
    model = compiled(times(weights), x, target=target, precision="w4")
    assert 8 * model.program.weights.nbytes < 4.7 * weights.size
    sizes = np.linalg.norm(weights.astype(np.float64), axis=0)
    ours, theirs = (np.linalg.norm((each - weights) / sizes) for each in (model(x)[0], plain))
    assert 0.5 * theirs < ours < 0.99 * theirs


def test_w4_keeps_heavy_tails_and_the_last_matrix_of_a_deep_model_in_8_bits():
    def bits(*matrices):
        def layers(x):
            return reduce(lambda x, w: times(w)(x), matrices, x)

        model = compiled(layers, random(1, 128), precision="w4")
        return round(8 * model.program.weights.nbytes / matrices[0].size)

    assert bits(random(128, 128) ** 3) == 8
    assert bits(*(random(128, 128, seed=n) for n in range(9))) == 8 * 4.5 + 8


@pytest.mark.parametrize("precision", ["int8", "w4"])
def test_a_row_that_is_not_finite_or_huge_reaches_no_other(precision):
    weights, x = random(96, 64), random(7, 96)
    model = compiled(times(weights), x, precision=precision)
    (clean,) = model(x)
    x[1, 5], x[2, 6], x[3], x[4], x[5] = np.nan, np.inf, x[3] * 2.0**100, 0, x[5] * 2.0**-90
    (y,) = model(x)
    np.testing.assert_array_equal(y[[0, 6]], clean[[0, 6]])
    assert not np.isfinite(y[1:3]).any() and not y[4].any()
    assert_matches(y[[3, 5]] * np.float32([[2.0**-100], [2.0**90]]), clean[[3, 5]])


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_int8_gives_each_window_of_a_convolution_its_own_scale(target):
    filters, x = random(3, 3, 10, 40), random(2, 9, 8, 10) * np.logspace(0, 8, 8, dtype=np.float32)[:, None]
    model = compiled(
        lambda x: convolve(x, x.builder.constant(filters), [2, 1], [1, 1], [(1, 1)] * 2),
        x,
        target=target,
        precision="int8",
    )
    taps = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2)
    )
    expected = np.einsum("byxcij,ijcf->byxf", taps[:, ::2].astype(np.float64), filters)
    errors = np.linalg.norm(model(x)[0] - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.min() > 1e-3 and errors.max() < 0.03


@pytest.mark.one_in(2)
@pytest.mark.parametrize("precision", ["w8", "f16", "bf16"])
def test_narrow_filters_may_take_winograds_form(precision):
    filters, x = random(3, 3, 32, 32), random(1, 40, 40, 32)

    def layer(x):
        return convolve(x, x.builder.constant(filters), [1, 1], [1, 1], [(1, 1)] * 2)

    module = build(layer, [x])
    LowerPrecision(precision).apply(Context(), module)
    model = compiled(layer, x, target=CPU_TARGETS[-1], precision=precision)
    assert any("winograd" in kernel.name for kernel in model.program.kernels)
    assert_matches(model(x)[0], interpret(module, [x])[0])
