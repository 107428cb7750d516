"""Products of 8-bit integers, on every target and with each row of the table of CPU instructions."""

from dataclasses import replace

import numpy as np
import pytest
from support.graphs import CPU_TARGETS, GPU_TARGETS, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir import primitives as p
from tilewright.ir.composites import windows
from tilewright.kernels.cpu.instructions import INSTRUCTIONS
from tilewright.targets import cpu


@pytest.fixture(params=[*CPU_TARGETS, *GPU_TARGETS, *INSTRUCTIONS])
def target(request, monkeypatch):
    """A row runs on any CPU in plain arithmetic, with the vectors and layouts of a processor that has it."""
    if not (row := INSTRUCTIONS.get(request.param)):
        return request.param
    machines = [each.machine for each in cpu._PROCESSORS.values() if row in each.machine.instructions]
    machine = replace(machines[-1], instructions=(replace(row, intrinsic=""),))
    monkeypatch.setitem(cpu._PROCESSORS, f"plain-{row.name}", replace(cpu.cpu_target(""), machine=machine))
    return f"cpu:plain-{row.name}"


@pytest.mark.parametrize("target", INSTRUCTIONS, indirect=True)
def test_the_row_is_used(target):
    a, b = random(9, 40, dtype=DType.u8), random(40, 33, dtype=DType.i8)
    model = compiled(
        lambda a: a.apply(p.Contract(1, DType.i32), a.builder.constant(b)), a, target=target, dynamic=[9]
    )
    np.testing.assert_array_equal(model(a)[0], a.astype(np.int32) @ b)
    name = target.removeprefix("cpu:plain-")
    assert any(f"instruction={name}" in kernel.schedule for kernel in model.program.kernels)


@pytest.mark.parametrize("left", [DType.i8, DType.u8])
@pytest.mark.parametrize("right", [DType.i8, DType.u8])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(13, 64, 80), (1, 37, 5), (50, 9002, 33)])
def test_eight_bit_products_are_exact_at_the_extremes(target, left, right, rows, depth, columns):
    generator = np.random.default_rng(0)
    a, b = (
        generator.choice([dtype.lowest, dtype.highest, 1, 77], shape).astype(dtype.numpy)
        for dtype, shape in [(left, (rows, depth)), (right, (depth, columns))]
    )
    model = compiled(lambda a: a.apply(p.Contract(1, DType.i32), a.builder.constant(b)), a, target=target)
    np.testing.assert_array_equal(model(a)[0], a.astype(np.int32) @ b.astype(np.int32))


def test_an_eight_bit_convolution(check):
    w = random(3 * 3 * 3, 20, dtype=DType.u8)

    def layer(x):
        return windows(x, (3, 3), (1, 2), (1, 1), [(1, 1)] * 2, 5).apply(
            p.Contract(3, DType.i32), x.builder.constant(w)
        )

    check(layer, random(2, 6, 9, 3, dtype=DType.i8))
