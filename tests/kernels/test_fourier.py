"""Transforms of each kind of length, against NumPy in f64."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir.composites.fourier import transform


def assert_transforms(model, x, bins, sign, parts=2, tolerance=2e-6):
    z = x[..., 0].astype(np.complex128) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)
    expected = (np.fft.fft(z) if sign < 0 else np.fft.ifft(z, norm="forward"))[..., :bins]
    expected = np.stack([expected.real, expected.imag], -1)[..., :parts]
    (actual,) = model(x)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize(
    ("shape", "sign", "is_halved"),
    [
        ((19, 1, 2), -1, False),
        ((3, 17, 400, 1), -1, True),
        ((5, 2 * 3 * 5 * 7, 2), 1, False),
        ((33, 11 * 13, 2), -1, True),
        ((2, 3000, 1), -1, True),
        ((1, 4096, 2), 1, False),
        ((3, 1009, 2), -1, False),
        ((2, 2 * 101, 1), 1, True),
    ],
)
def test_lengths(target, shape, sign, is_halved):
    x, length = random(*shape), shape[-2]
    bins = length // 2 + 1 if is_halved else length
    assert_transforms(compiled(lambda x: transform(x, length, bins, sign), x, target=target), x, bins, sign)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_one_program_serves_every_length(target):
    model = compiled(
        lambda x: transform(x, x.shape[1], x.shape[1], 1, 1), random(3, 50, 2), dynamic=[50], target=target
    )
    for length in (1, 2, 48, 97, 101, 777) + (20011,) * (target == "cpu"):
        assert_transforms(model, random(3, length, 2), length, 1, parts=1, tolerance=5e-6)


def test_f64():
    for length in (360, 1201):
        x = random(4, length, 2, dtype=DType.f64)
        model = compiled(lambda x: transform(x, x.shape[1], x.shape[1], -1), x)
        assert_transforms(model, x, length, -1, tolerance=1e-14)


@pytest.mark.parametrize("length", [64, 3000])
def test_a_nan_stays_in_its_own_signal(length):
    x = random(20, length, 1)
    x[7, 5] = np.nan
    (y,) = compiled(lambda x: transform(x, length, length, -1), x)(x)
    assert np.isnan(y).any((1, 2)).tolist() == [row == 7 for row in range(20)]
