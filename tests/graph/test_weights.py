"""Weights that are stored narrower than they are computed."""

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, assert_matches, check, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir.composites import convolve, matmul


def times(weights):
    return lambda x: matmul(x, x.builder.constant(weights))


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
