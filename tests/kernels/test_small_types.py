"""Integers and floats of 8 bits and fewer, against `ml_dtypes`."""

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, compiled

from tilewright.base.dtypes import DType
from tilewright.base.small_floats import SMALL_FLOATS
from tilewright.ir import primitives as p
from tilewright.ir.composites import concat

SMALL = [dtype for dtype in DType if dtype.is_small]
FLOATS = [dtype for dtype in SMALL if dtype.is_float]

pytestmark = [
    pytest.mark.parametrize("target", [*CPU_TARGETS, *GPU_TARGETS]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def every(dtype):
    return np.arange(1 << dtype.width, dtype=np.uint8).view(dtype.numpy)


def test_every_code_has_its_number(target):
    arrays = list(map(every, SMALL))
    results = compiled(lambda *given: [x.cast(DType.f32) for x in given], *arrays, target=target)(*arrays)
    for actual, codes in zip(results, arrays, strict=True):
        expected = codes.astype(np.float32)
        np.testing.assert_array_equal(actual, expected, err_msg=str(codes.dtype))
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
        if form := SMALL_FLOATS.get(DType.of(codes.dtype).name):
            assert form.highest == expected[np.isfinite(expected)].max()


@pytest.mark.one_in(3)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_round_once_at_every_tie(target, source):
    numbers = [np.unique(every(dtype).astype(np.float64)) for dtype in FLOATS[:-1]]
    ties = np.concatenate([*numbers, *((x[1:] + x[:-1]) / 2 for x in numbers), [248, 464, 61440, 1e30]])
    ties = np.unique(np.concatenate([ties, -ties])).astype(source)
    x = np.concatenate([ties, np.nextafter(ties, source(np.inf)), np.nextafter(ties, source(-np.inf))])
    x = np.concatenate([x[~(abs(x) < 1e-30)], source([0, -0.0])])
    types = FLOATS if source is np.float32 else FLOATS[:-1]
    results = compiled(lambda x: [x.cast(dtype) for dtype in types], x, target=target)(x)
    for actual, dtype in zip(results, types, strict=True):
        expected = x.astype(dtype.numpy)
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32), str(dtype))
        assert (actual.view(np.uint8) == expected.view(np.uint8))[x == 0].all()


def test_integers_wrap_and_floats_saturate(target):
    whole, types = np.arange(-20, 21, dtype=np.int32), [dtype for dtype in SMALL if dtype.is_integer]
    given = whole, whole.astype(np.float32) * 0.75
    results = iter(
        compiled(lambda *xs: [x.cast(t) for t in types for x in xs], *given, target=target)(*given)
    )
    for dtype in types:
        wrapped = (whole - dtype.lowest) % (1 << dtype.width) + dtype.lowest
        for expected in wrapped, np.clip(np.trunc(given[1]), dtype.lowest, dtype.highest):
            assert next(results).tobytes() == expected.astype(dtype.numpy).tobytes()


@pytest.mark.parametrize("dtype", [DType.i4, DType.f4e2m1fn, DType.f8e4m3fnuz, DType.f8e8m0fnu])
def test_views_move_codes(target, dtype):
    x = np.random.default_rng(0).choice(every(dtype)[1:], (37, 21))
    (actual,) = compiled(
        lambda x: concat([x, x], 0).transpose((1, 0)).pad((1, 0), (0, 2), 1), x, target=target
    )(x)
    expected = np.pad(np.concatenate([x, x]).T.astype(np.float32), [(1, 0), (0, 2)], constant_values=1)
    np.testing.assert_array_equal(actual.astype(np.float32), expected)


def test_bits_are_kept(target):
    given = every(DType.i4), every(DType.f8e5m2)
    model = compiled(
        lambda a, b: [a.apply(p.Bitcast(DType.f4e2m1fn)), b.apply(p.Bitcast(DType.u8))], *given, target=target
    )
    assert [x.tobytes() for x in model(*given)] == [x.tobytes() for x in given]


def test_a_fill(target):
    x = every(DType.i4)
    (actual,) = compiled(lambda x: x.builder.scalar(-3, x.dtype).broadcast_to((30, 9)), x, target=target)(x)
    assert actual.tobytes() == bytes([13]) * 270
