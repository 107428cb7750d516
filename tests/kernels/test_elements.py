import numpy as np
import pytest
from support.graphs import compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import argsort, sort_key, take_along


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dynamic", [(), (6, 20, 9)])
@pytest.mark.parametrize("kind", ["replace", "add", "max"])
def test_scatter_applies_repeats_in_order_and_drops_what_is_outside(check, kind, dynamic):
    def scatters(base, updates, rows, columns):
        return (
            base.apply(p.Scatter(kind, (-1, 1)), updates * 2, rows.slice(1, 0, 1)),
            (base + 1).apply(p.Scatter(kind, (-1, 1)), updates, rows) * 3,
            base.apply(p.Scatter(kind, (0, -1)), updates, columns),
            base.apply(p.Scatter(kind, (-1, -1)), updates, rows, columns),
        )

    rows, columns = (random(9, 20, dtype=DType.i64, seed=seed) for seed in (1, 2))
    rows[0, :2] = 2**62, -(2**63)
    check(scatters, random(6, 20), random(9, 20), rows, columns, dynamic=dynamic)


def test_scatter_matches_numpy(target):
    base, updates, rows = random(5, 3), random(7, 3), np.array([[4], [0], [4], [1], [4], [0], [2]])
    model = compiled(
        lambda x, u, i: x.apply(p.Scatter("add", (-1, 1)), u, i), base, updates, rows, target=target
    )
    expected = base.copy()
    np.add.at(expected, rows[:, 0], updates)
    np.testing.assert_array_equal(model(base, updates, rows)[0], expected)


@pytest.mark.parametrize("start", [-2, 0, 3, 30])
def test_a_unique_scatter_writes_a_block(check, start):
    def block(base, piece, start):
        rows, columns = (base.builder.iota(size) + start for size in piece.shape)
        return base.apply(
            p.Scatter("replace", (-1, -1), True), piece, rows.reshape((4, 1)), columns.reshape((1, 18))
        )

    check(block, random(6, 40), random(4, 18), np.array(start))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dynamic", [(), (5, 37, 20)])
@pytest.mark.parametrize("dtype", [DType.f32, DType.f16, DType.i64])
def test_scan(check, dtype, dynamic):
    def scans(x):
        return [x.apply(p.Scan(kind, axis)) for axis, kind in enumerate(["mul", "max", "add"])]

    check(scans, random(5, 37, 20, dtype=dtype), dynamic=dynamic)


@pytest.mark.one_in(6)
@pytest.mark.parametrize("dtype", [DType.f32, DType.bf16, DType.f64, DType.u8, DType.bool])
@pytest.mark.parametrize(("length", "count"), [(1, 1), (2, 2), (64, 64), (101, 101), (101, 7), (101, 1)])
def test_sort_is_stable(target, dtype, length, count):
    x = random(length, 3, dtype=dtype)

    def least(x):
        positions = argsort(sort_key(x), 0, count)
        return positions, take_along(x, positions, 0)

    positions, values = compiled(least, x, target=target)(x)
    np.testing.assert_array_equal(positions, np.argsort(x.astype(np.float64), 0, kind="stable")[:count])
    np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 0))


@pytest.mark.one_in(2)
def test_one_sort_serves_every_length(target):
    model = compiled(lambda x: argsort(~x, 1), random(2, 3, dtype=DType.i32), dynamic=[3], target=target)
    for length in (0, 1, 2, 33):
        x = random(2, length, dtype=DType.i32)
        np.testing.assert_array_equal(model(x)[0], np.argsort(-x, kind="stable"))


@pytest.mark.parametrize("dynamic", [(), (37,)])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_few_planes_are_interleaved(check, channels, dynamic):
    def channels_last(x):
        return x.move_axis(0, -1).pad((1, 2, 0), (0, 1, 0))

    check(channels_last, random(channels, 5, 37), dynamic=dynamic, kernels=1)
