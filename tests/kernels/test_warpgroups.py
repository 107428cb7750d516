"""Hopper's main loop and attention, on the simulator or on an H100."""

from dataclasses import replace

import numpy as np
import pytest
from support.graphs import HOPPER, assert_matches, check, compiled, random

from tilewright.base.dtypes import DType
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import convolve
from tilewright.kernels.gpu import warpgroup_contraction
from tilewright.kernels.knobs import Knobs
from tilewright.report.pipeline_svg import pipelines_svg
from tilewright.report.pipeline_text import pipeline_lines
from tilewright.runtime.program import Dispatch


@pytest.fixture(autouse=True)
def given(monkeypatch):
    """Knobs for every kernel. Without them, sizes as small as these would take the other loop."""
    values, choose = {"warpgroups": 1}, Knobs.choose

    def forced(self, name, default, options):
        self.given = values
        return choose(self, name, default, options)

    monkeypatch.setattr(Knobs, "choose", forced)
    return values


def half(*shape, seed=0):
    return random(*shape, dtype=DType.f16, seed=seed)


def check_boxes(function, *arrays, dynamic=()):
    model = check(function, *arrays, dynamic=dynamic, target=HOPPER)
    assert any(isinstance(each, Dispatch) and each.tensor_maps for each in model.program.commands)
    return model


@pytest.mark.one_in(8)
@pytest.mark.parametrize("block", range(len(warpgroup_contraction.BLOCKS)))
@pytest.mark.parametrize("dtype", [DType.f16, DType.bf16])
def test_each_block_with_ragged_sizes(given, block, dtype):
    given["warpgroup_block"] = block
    check_boxes(matmul, random(200, 328, dtype=dtype), random(328, 136, dtype=dtype))


@pytest.mark.one_in(7)
@pytest.mark.parametrize("seed", range(8))
def test_random_sizes_layouts_and_rings(given, seed):
    chance = np.random.default_rng(seed)
    rows, columns, depth = (int(size) for size in chance.integers(1, 45, 3) * 8)
    given |= {"warpgroup_block": int(chance.integers(5)), "ring": int(chance.integers(2, 5))}
    a = half(depth, rows) if seed & 1 else half(rows - seed, depth)
    b = half(columns - 1, depth, seed=1) if seed & 2 else half(depth, columns, seed=1)

    def product(a, b, bias):
        return matmul(a.move_axis(0, 1) if seed & 1 else a, b.move_axis(0, 1) if seed & 2 else b) + bias

    check_boxes(product, a, b, half(columns - bool(seed & 2)))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("band", [1, 3])
def test_a_workgroup_takes_several_blocks(monkeypatch, given, band):
    given |= {"warpgroup_block": 4, "ring": 3, "band": band}
    schedule = warpgroup_contraction.schedule_warpgroups
    monkeypatch.setattr(
        warpgroup_contraction, "schedule_warpgroups", lambda *a: replace(schedule(*a), workgroups=5)
    )
    check_boxes(matmul, half(2, 100, 264), half(2, 264, 376))


def test_one_compile_serves_every_count_of_rows_and_steps():
    def product(a, b):
        return matmul(a.reshape((a.shape[0], a.shape[1] * 8)), b.reshape((b.shape[0] * 8, 24)))

    model = check_boxes(product, half(5, 3, 8), half(3, 8, 24), dynamic=[5, 3])
    for rows, depth in [(0, 2), (3, 0), (1, 1), (70, 9), (130, 80)]:
        a, b = half(rows, depth, 8), half(depth, 8, 24)
        expected = a.reshape(rows, depth * 8).astype(np.float64) @ b.reshape(depth * 8, 24)
        assert_matches(model(a, b)[0], expected.astype(np.float16))


def test_slices_and_shared_batches_are_mapped():
    def product(a, b):
        return matmul(a.slice(3, 8, 40).move_axis(1, 2), b)

    check_boxes(product, half(2, 30, 3, 56), half(1, 3, 40, 16))


def attention(q, k, v, mask):
    q, k, v = (each.move_axis(1, 2) for each in (q, k, v))
    scores = matmul(q, k.move_axis(2, 3)).cast(DType.f32) * 0.125 + mask
    return matmul(softmax(scores, [-1]).cast(DType.f16), v)


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("head", "width", "consumers", "keys"),
    [(32, 32, 1, 64), (64, 64, 2, 128), (128, 80, 2, 64), (72, 128, 1, 64)],
)
def test_attention(given, head, width, consumers, keys):
    given |= {"consumers": consumers, "warpgroup_keys": keys}
    mask = random(150, 201)
    mask[:, :130] = -np.inf
    arrays = half(2, 150, 2, head), half(2, 201, 2, head, seed=1), half(2, 201, 2, width, seed=2), mask
    model = check_boxes(attention, *arrays, dynamic=[201])
    assert [kernel.name for kernel in model.program.kernels] == ["attend_0"]


@pytest.mark.parametrize(
    ("function", "arrays", "reason"),
    [
        (matmul, [half(70, 36), half(36, 64)], "rows of A do not all start at multiples of 16 bytes"),
        (matmul, [half(70, 64), half(64, 33)], "rows of B do not all start"),
        (matmul, [random(70, 64), random(64, 64)], "not f16 or bf16"),
        (lambda a, b: matmul(a + 1, b), [half(70, 64), half(64, 64)], "A is computed or padded"),
        (
            lambda x, w: convolve(x, w, [1, 1], [1, 1], [(0, 0)] * 2),
            [half(1, 9, 9, 16), half(3, 3, 16, 64)],
            "A does not have even strides",
        ),
    ],
)
def test_other_operands_take_the_other_loop_and_say_why(function, arrays, reason):
    (kernel,) = check(function, *arrays, target=HOPPER).program.kernels
    assert kernel.schedule.startswith("ContractionSchedule") and reason in kernel.schedule


def test_the_default_follows_the_shape(given):
    given.clear()

    def schedule(rows):
        zeros = [np.broadcast_to(np.float16(0), shape) for shape in [(rows, 768), (768, 3072)]]
        return compiled(matmul, *zeros, target=HOPPER).program.kernels[0].schedule

    assert schedule(4096).startswith("WarpgroupSchedule") and "too large for these sizes" in schedule(16)


def test_the_ring_is_drawn():
    (loop,) = compiled(matmul, half(64, 512), half(512, 64), target=HOPPER).program.kernels[0].pipelines
    text = "\n".join(pipeline_lines(loop))
    assert "A shared x4" in text and "producer copies B(k+3)" in text and "warpgroups multiply(k)" in text
    assert "wait until A shared is free" in text and "barrier" not in text
    assert "release the previous A shared and B shared" in pipelines_svg({"product": loop})
