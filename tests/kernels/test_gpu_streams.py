"""Products of a few rows on a GPU, which read each weight once."""

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, assert_matches, build, check, device_for, random

from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul
from tilewright.ir.composites.convolution import convolve
from tilewright.lowering.select_schedules import EVERY_KEY
from tilewright.runtime.model import Model
from tilewright.settings import Settings
from tilewright.simulator.driver_api import SIMULATED

TARGET = "cuda:sm_80"


def streams(model):
    return any("StreamSchedule" in kernel.schedule for kernel in model.program.kernels)


def times(weights, dtype=None):
    return lambda x: matmul(x, x.builder.constant(weights), dtype) + 1


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "columns"),
    [(DType.f32, 1, 576, 72), (DType.f16, 3, 301, 77), (DType.bf16, 7, 200, 136), (DType.i8, 2, 336, 70)],
)
def test_each_type_at_sizes_that_no_strip_divides(target, dtype, rows, depth, columns):
    layer = times(random(depth, columns, dtype=dtype), None if dtype.is_float else DType.i32)
    assert streams(check(layer, random(rows, depth, dtype=dtype), target=target, kernels=1))


def test_batches_transposed_weights_and_windows():
    def products(a, b, x):
        filters = x.builder.constant(random(3, 3, 24, 80))
        return matmul(a, b.move_axis(1, 2)), convolve(x, filters, [1, 1], [1, 1], [(1, 1)] * 2)

    model = check(products, random(2, 3, 300), random(2, 66, 300), random(1, 2, 3, 24), target=TARGET)
    assert all("StreamSchedule" in kernel.schedule for kernel in model.program.kernels)


def test_the_schedule_is_right_for_any_number_of_rows_and_any_depth():
    """A NaN stays in its row, though threads past the last row repeat that."""
    module = build(matmul, [random(9, 11), random(11, 24)], dynamic=[9, 11])
    program = compile_module(module, Settings(TARGET, tuning={EVERY_KEY: {"streamed_rows": 2}}))
    model = Model(program, device_for(TARGET))
    assert streams(model)
    for rows, depth in (1, 0), (5, 1), (3, 700):
        a, b = random(rows, depth), random(depth, 24)
        a[-1, :1] = np.nan
        assert_matches(model(a, b)[0], np.float32(a.astype(np.float64) @ b))


@pytest.mark.parametrize("stored", [DType.f32, DType.bf16, DType.f16])
def test_exact_weights_are_stored_narrow_and_read_once(stored):
    weights, x = random(128, 512, dtype=stored), random(1, 128)
    model = Model(compile_module(build(times(np.float32(weights)), [x]), Settings(TARGET)), "cuda-sim")
    assert model.program.weights.nbytes == weights.nbytes
    with SIMULATED.counting() as launches:
        assert_matches(model(x)[0], np.float32(x @ weights.astype(np.float64) + 1))
    ((_, counters),) = launches
    strips = weights[0].nbytes // 32
    # Each strip reads the row too, and in whole sectors for the halves of them that a load takes.
    assert counters.global_sectors * 32 <= weights.nbytes + strips * 2 * x.nbytes + 4 * 512
