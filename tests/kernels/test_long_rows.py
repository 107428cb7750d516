"""Sorts and scans on each side of the lengths at which their methods change."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import argsort


def keys(dtype, spread, *shape):
    limits = np.iinfo(dtype)
    low, high = (max(limits.min, -spread), min(limits.max, spread)) if spread else (limits.min, limits.max)
    return np.random.default_rng(0).integers(low, high, shape, dtype, endpoint=True)


@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_any_count_of_any_length_is_sorted_stably(target, dtype):
    example = keys(dtype, 0, 3, 11), np.zeros(7, np.int8)
    model = compiled(
        lambda x, wanted: argsort(x, 1, wanted.shape[0]), *example, dynamic=[11, 7], target=target
    )
    for length, count in [
        (0, 0),
        (1, 1),
        (17, 17),
        (96, 3),
        (97, 97),
        (129, 0),
        (1000, 9),
        (1000, 600),
        (5000, 70),
    ]:
        for x in (
            keys(dtype, 0, 3, length),
            keys(dtype, 2, 3, length),
            np.full((3, length), np.iinfo(dtype).max, dtype),
        ):
            (order,) = model(x, np.zeros(count, np.int8))
            np.testing.assert_array_equal(order, np.argsort(x, kind="stable")[:, :count])


@pytest.mark.parametrize("spread", [0, 3])
def test_the_least_of_one_long_row(spread):
    x = keys(np.int32, spread, 200_003)
    (order,) = compiled(lambda x: argsort(x, 0, 40), x, target=CPU_TARGETS[-1])(x)
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable")[:40])


@pytest.mark.parametrize("shape", [(5, 9), (3, 100), (200_003,)])
@pytest.mark.parametrize(
    ("kind", "dtype"), [("add", DType.f32), ("add", DType.i64), ("max", DType.f32), ("min", DType.u8)]
)
def test_scans_along_the_last_axis(shape, kind, dtype):
    x = random(*shape, dtype=dtype)
    if dtype.is_float:
        x[..., -3] = np.nan
    (actual,) = compiled(lambda x: x.apply(p.Scan(kind, x.rank - 1)), x, target=CPU_TARGETS[-1])(x)
    combine = {"add": np.add, "max": np.maximum, "min": np.minimum}[kind]
    expected = combine.accumulate(x.astype(np.float64), -1)
    np.testing.assert_allclose(actual, expected, 0, 1e-6 * np.nanmax(np.abs(expected)))
