import numpy as np
import pytest
from support import graphs
from support.graphs import assert_matches, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir.composites import clamp, matmul
from tilewright.ir.composites.convolution import convolve
from tilewright.kernels.cpu.winograd_schedule import WinogradForm
from tilewright.targets.cpu import CpuTarget

SIZES = [(1, 1, 1), (1, 70, 33), (7, 1, 5), (13, 37, 1), (64, 64, 64), (203, 131, 97), (9, 2500, 70)]


@pytest.mark.one_in(9)
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_matches_float64_with_packed_and_run_time_weights(target, rows, depth, columns):
    a, b = random(rows, depth), random(depth, columns, seed=1)
    model = compiled(lambda a, b_: (matmul(a, b_), matmul(a, a.builder.constant(b))), a, b, target=target)
    for result in model(a, b):
        assert_matches(result, (a.astype(np.float64) @ b).astype(np.float32))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("sizes", [(0, 3, 4), (3, 0, 4), (3, 4, 0), *SIZES])
def test_one_compile_serves_every_size(target, sizes, models={}):  # noqa: B006
    if target not in models:
        models[target] = compiled(matmul, random(2, 3), random(3, 4), dynamic=(2, 3, 4), target=target)
    a, b = random(*sizes[:2]), random(*sizes[1:], seed=1)
    assert_matches(models[target](a, b)[0], (a.astype(np.float64) @ b).astype(np.float32))


def test_rows_that_are_a_difference_of_symbols(check):
    def second_half(x, w):
        half = x.shape[0] // 2
        return matmul(x.slice(0, half, x.shape[0] - half), w)

    check(second_half, random(11, 4), random(4, 6), dynamic=[11])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dynamic", [(), (19, 2)])
def test_batches_broadcast_and_operands_may_be_transposed(check, dynamic):
    def products(a, b):
        return matmul(a.move_axis(-1, -2), b.move_axis(-1, -2) * 0.5)

    check(products, random(2, 1, 21, 19), random(1, 3, 35, 21), dynamic=dynamic, kernels=1)


def test_epilogue_runs_through_views_and_has_several_results(check):
    def layer(x, w, bias, other):
        y = matmul(x, w) + bias
        return y, clamp(y.reshape((10, 3, 8)).transpose((1, 0, 2)) * other, 0, 6)

    check(layer, random(10, 17), random(17, 24), random(24), random(3, 1, 8), kernels=1)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16, DType.f64, DType.i32, DType.i64, DType.u8])
def test_types(check, dtype):
    w = random(45, 19, dtype=dtype, seed=1)
    check(lambda a, b: (matmul(a, b), matmul(a, a.builder.constant(w))), random(11, 45, dtype=dtype), w)


def test_narrow_floats_accumulate_in_f32(target):
    ones = np.ones((1, 5120), np.float16)
    assert compiled(matmul, ones, ones.T, target=target)(ones, ones.T)[0] == 5120


@pytest.mark.one_in(12)
@pytest.mark.parametrize("dynamic", [(), (11, 13)])
@pytest.mark.parametrize(
    ("channels", "filters", "groups", "size", "stride", "dilation", "padding"),
    [
        (3, 20, 1, 3, 2, 1, (1, 1)),
        (17, 35, 1, 3, 1, 2, (2, 0)),
        (16, 16, 1, 1, 2, 1, (0, 0)),
        (12, 18, 3, 2, 1, 1, (0, 1)),
        (20, 20, 20, 3, 1, 1, (1, 1)),
        (32, 32, 32, 5, 2, 1, (2, 2)),
        (5, 10, 5, 3, 1, 1, (1, 1)),
    ],
)
def test_convolution(check, channels, filters, groups, size, stride, dilation, padding, dynamic):
    w = random(size, size, channels // groups, filters)

    def layer(x):
        return convolve(x, x.builder.constant(w), [stride] * 2, [dilation] * 2, [padding] * 2, groups) + 1

    check(layer, random(2, 11, 13, channels), dynamic=dynamic)


@pytest.mark.one_in(8)
@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(128, 256, 128), (50, 72, 40), (33, 19, 7), (16, 1024, 64)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_precision_narrows_only_the_operands(target, precision, rows, depth, columns, transposed):
    """Values of few digits lose nothing by it, but their sums would."""
    a, b = (np.round(x * 16).clip(-99, 99) for x in (random(rows, depth), random(depth, columns)))
    given = (a.T.copy(), b.T.copy()) if transposed else (a, b)

    def product(*operands):
        return matmul(*(x.move_axis(0, 1) if transposed else x for x in operands))

    np.testing.assert_array_equal(
        compiled(product, *given, target=target, precision=precision)(*given)[0], a @ b
    )


@pytest.mark.one_in(6)
@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(
    ("shape", "filters", "padding", "dynamic"),
    [
        ((1, 16, 16, 32), 64, (1, 1), ()),
        ((2, 9, 14, 19), 70, (0, 2), ()),
        ((3, 11, 7, 16), 20, (1, 1), (3, 11, 7)),
    ],
)
def test_winograd(monkeypatch, size, shape, filters, padding, dynamic):
    monkeypatch.setattr(CpuTarget, "choose_form", lambda *_: WinogradForm(size))
    w = random(3, 3, shape[-1], filters)

    def layer(x):
        return clamp(convolve(x, x.builder.constant(w), [1, 1], [1, 1], [padding] * 2) + 1, -9, 99)

    model = graphs.check(layer, random(*shape), dynamic=dynamic, kernels=1)
    assert model.program.kernels[0].name == "winograd_0"


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 2100, 96), (3, 203, 2311), (4, 7, 19000)])
@pytest.mark.parametrize("dtype", [DType.f32, DType.bf16])
def test_a_few_rows_by_a_large_matrix_that_is_an_input(rows, depth, columns, dtype):
    a, b = random(rows, depth, dtype=dtype), random(depth, columns, dtype=dtype)
    for target in graphs.CPU_TARGETS:
        model = graphs.check(lambda a, b: matmul(a, b) + 1, a, b, target=target)
        assert "block_columns" in model.program.kernels[0].schedule


@pytest.mark.one_in(4)
@pytest.mark.parametrize("dynamic", [(), (37, 301)])
def test_a_transposed_left_operand(check, dynamic):
    check(
        lambda a, b: matmul(a.transpose([0, 2, 1]), b),
        random(2, 301, 37),
        random(2, 301, 70),
        dynamic=dynamic,
    )


@pytest.mark.parametrize("dtype", [DType.f32, DType.f16, DType.i32])
def test_thin_products_run_along_the_depth(check, dtype):
    def products(a, b, row):
        return matmul(a, b), matmul(row, a.move_axis(-1, -2))

    operands = random(2, 37, 200, dtype=dtype), random(200, 2, dtype=dtype), random(2, 1, 200, dtype=dtype)
    model = check(products, *operands, dynamic=[37])
    assert not any(kernel.name.startswith("contract") for kernel in model.program.kernels)
