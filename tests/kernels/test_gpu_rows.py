"""On a GPU, long rows of sorts, scans and reductions are spread over the whole device."""

from itertools import compress

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, build, compiled, random, run_poisoned
from support.rocm import CHIPS, assert_in_registers, needs_linker
from support.sampling import slow

from tilewright.base.dtypes import DType
from tilewright.base.symbolic import evaluate
from tilewright.compiler import passes
from tilewright.graph.fuse import fusions_of
from tilewright.ir import primitives as p
from tilewright.ir.composites import argsort
from tilewright.ir.composites.ordering import extreme_position
from tilewright.ir.dialects.graph import DispatchOp
from tilewright.ir.dialects.tile import launches
from tilewright.ir.dialects.verifier import apply_passes
from tilewright.ir.tensor import elementwise
from tilewright.kernels.group import tensors_of
from tilewright.settings import Settings
from tilewright.targets import find_target

on_gpus = pytest.mark.parametrize("target", GPU_TARGETS)
COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def keys(dtype, spread, *shape):
    """Without a spread, a third are the highest key, which is also what fills out the last piece."""
    limits, chance = np.iinfo(dtype), np.random.default_rng(0)
    if spread:
        return chance.integers(0, spread, shape, dtype)
    anything = chance.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.where(chance.random(shape) < 1 / 3, dtype(limits.max), anything)


def assert_sorts(model, x, count, *others):
    expected = np.argsort(x, kind="stable")[..., :count]
    np.testing.assert_array_equal(run_poisoned(model, [x, *others], [expected])[0], expected)


def assert_scans(model, x, kind, axis):
    wide = x.astype(np.longdouble) if x.dtype.kind == "f" else x
    expected = COMBINE[kind].accumulate(wide, axis, wide.dtype)
    (actual,) = run_poisoned(model, [x], [x])
    if x.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, 0, 4 * np.finfo(x.dtype).eps * scale)
    else:
        np.testing.assert_array_equal(actual, expected)


def softmax(x):
    powers = elementwise("exp", x - x.reduce("max", [1]))
    return powers / powers.reduce("add", [1])


@on_gpus
@pytest.mark.parametrize(
    ("shape", "count", "dtype"),
    [
        ((37, 5), 5, np.int8),
        ((3, 100), 7, np.uint64),
        ((2, 2500), 2500, np.int32),
        pytest.param((3, 1), 1, np.int32, marks=slow),
        pytest.param((2, 1000), 1000, np.uint16, marks=slow),
        pytest.param((3, 1025), 700, np.int64, marks=slow),
        pytest.param((20_011,), 50, np.uint32, marks=slow),
        pytest.param((20_011,), 20_011, np.int32, marks=slow),
    ],
)
def test_sorts_are_stable(target, shape, count, dtype):
    model = compiled(lambda x: argsort(x, len(shape) - 1, count), keys(dtype, 0, *shape), target=target)
    for spread in (0, 3):
        assert_sorts(model, keys(dtype, spread, *shape), count)


@on_gpus
@pytest.mark.parametrize(
    "sizes",
    [
        [(2, 0, 0), (0, 9, 2), (3, 1, 1), (2, 77, 77), (2, 1100, 600), (1, 8300, 5)],
        pytest.param([(2, 513, 0), (2, 9001, 9001), (1, 140_001, 50)], marks=slow),
    ],
)
def test_any_count_of_any_length_is_sorted(target, sizes):
    example = keys(np.int32, 0, 3, 11), np.zeros(7, np.int8)
    model = compiled(lambda x, k: argsort(x, 1, k.shape[0]), *example, dynamic=[3, 11, 7], target=target)
    for rows, length, count in sizes:
        assert_sorts(model, keys(np.int32, 0, rows, length), count, np.zeros(count, np.int8))


@on_gpus
@pytest.mark.parametrize(
    ("shape", "axis", "kind", "dtype"),
    [
        ((37, 50), 1, "add", DType.i64),
        ((3, 2052), 1, "add", DType.f32),
        ((1100, 3), 0, "max", DType.f32),
        ((301, 33), 0, "add", DType.f16),
        pytest.param((109, 2500), 1, "add", DType.f32, marks=slow),
        pytest.param((300_007,), 0, "add", DType.f32, marks=slow),
        pytest.param((2, 1500), 1, "min", DType.u8, marks=slow),
        pytest.param((2, 1500), 1, "max", DType.bool, marks=slow),
        pytest.param((2, 600), 1, "mul", DType.i32, marks=slow),
        pytest.param((2, 1500), 1, "add", DType.f64, marks=slow),
    ],
)
def test_scans(target, shape, axis, kind, dtype):
    x = random(*shape, dtype=dtype)
    if dtype.is_float:
        x.flat[x.size * 5 // 6] = np.nan
    assert_scans(compiled(lambda x: x.apply(p.Scan(kind, axis)), x, target=target), x, kind, axis)


@on_gpus
def test_a_scan_of_any_length(target):
    model = compiled(lambda x: x.apply(p.Scan("add", 1)), random(3, 11), dynamic=[3, 11], target=target)
    for shape in [(2, 0), (0, 5), (3, 1), (2, 512), (3, 1301)]:
        assert_scans(model, random(*shape), "add", 1)


@on_gpus
def test_a_running_product_that_is_zero_stays_zero(target):
    x = np.float32([0, *[1e30] * 99])
    assert not compiled(lambda x: x.apply(p.Scan("mul", 0)), x, target=target)(x)[0].any()


@pytest.mark.one_in(2)
@on_gpus
@pytest.mark.parametrize("dynamic", [(), (5, 9001)])
def test_reductions_of_a_few_long_rows(target, dynamic):
    x = random(5, 9001)
    x[1, 9000], x[2, [17, 8000]], x[3, 4000] = 9, 9, np.nan
    model = compiled(lambda x: (softmax(x), extreme_position("max", x, 1)), x, dynamic=dynamic, target=target)
    for given in [x, x[:2, :3].copy()][: 1 + bool(dynamic)]:
        (shares, places), powers = model(given), np.exp(given.astype(np.float64))
        np.testing.assert_allclose(shares, powers / powers.sum(1, keepdims=True), 1e-5)
        np.testing.assert_array_equal(places[:, 0], given.argmax(1))


@needs_linker
def test_they_link_for_amd_without_spills():
    def both(x):
        return argsort(x, 1), x.apply(p.Scan("add", 1))

    model = compiled(both, keys(np.int64, 0, 2, 2500), target=f"rocm:{next(iter(CHIPS))}")
    assert_in_registers(model.program)


LARGE = {
    "sum": (lambda x: x.reduce("add", [0, 1]), DType.f32, [(1, 1 << 24)]),
    "sums of columns": (lambda x: x.reduce("add", [0]), DType.f32, [(1 << 20, 3)]),
    "argmax": (lambda x: extreme_position("max", x, 1), DType.f32, [(1, 150_000), (8, 32_000)]),
    "softmax": (softmax, DType.f32, [(1, 150_000)]),
    "cumsum": (lambda x: x.apply(p.Scan("add", 1)), DType.f32, [(1, 1 << 20), (64, 4096)]),
    "sort": (lambda x: argsort(x, 1), DType.i32, [(1, 1 << 20), (32, 2048)]),
    "top 50": (lambda x: argsort(x, 1, 50), DType.i32, [(1, 150_000), (8, 32_000)]),
}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", LARGE)
def test_each_kernel_that_combines_much_fills_the_device(name, is_dynamic):
    (function, dtype, shapes), settings = LARGE[name], Settings("cuda:sm_80")
    for shape in shapes:
        x = np.broadcast_to(dtype.numpy.type(0), shape)
        module = build(function, [x], [n for n in shape if is_dynamic and n != 3])
        apply_passes(module, passes(settings, "graph", "schedules"))
        sizes = {f"n{n}": n for n in shape}
        is_large = [
            any(
                isinstance(each.primitive, p.Reduce | p.Scan | p.Sort)
                and evaluate(each.operands[0].type.count, sizes) >= x.size // 2
                for each in tensors_of(fused)
            )
            for fused in fusions_of(module)
        ]
        apply_passes(module, passes(settings, "kernels"))
        callees = [op.record for op in module.walk() if isinstance(op, DispatchOp)]
        grids = [
            sum(evaluate(launches(module)[name].workgroups, sizes) for name in (each.kernel, *each.variants))
            for each in compress(callees, is_large)
        ]
        assert min(grids) >= find_target(settings.target).multiprocessors
