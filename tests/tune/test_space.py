"""Set TILEWRIGHT_SCHEDULES to 200 for a long run."""

import os
import pickle
from itertools import product
from random import Random

import pytest
from support.graphs import GPU_TARGETS, HOPPER, assert_matches, build, device_for, random

from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.composites.convolution import convolve
from tilewright.runtime.model import Model
from tilewright.settings import Settings
from tilewright.tune.space import Space
from tilewright.tune.tasks import tasks_of

SCHEDULES = int(os.environ.get("TILEWRIGHT_SCHEDULES", 4))


def convolution(channels, groups):
    weights = random(3, 3, channels // groups, channels)
    return lambda x: convolve(x, x.builder.constant(weights), [1, 1], [1, 1], [(1, 1)] * 2, groups) + 1


KERNELS = {
    "product": (lambda a: matmul(a, a.builder.constant(random(320, 72))) * 2, [random(45, 320)], [45]),
    "narrow": (matmul, [random(70, 256, dtype=DType.f16), random(256, 136, dtype=DType.f16)], []),
    "batched": (lambda a, b: matmul(a, b.move_axis(1, 2)), [random(3, 19, 77), random(3, 50, 77)], []),
    "integer": (
        lambda a: a.apply(p.Contract(1, DType.i32), a.builder.constant(random(200, 50, dtype=DType.i8))),
        [random(21, 200, dtype=DType.u8)],
        [],
    ),
    "convolution": (convolution(24, 1), [random(1, 9, 13, 24)], []),
    "depthwise": (convolution(20, 20), [random(2, 9, 23, 20)], []),
    "attention": (
        lambda q, k, v: matmul(softmax(matmul(q, k.move_axis(1, 2)), [-1]), v),
        [random(2, 21, 24), random(2, 300, 24), random(2, 300, 40)],
        [21],
    ),
    "softmax": (lambda x: softmax(x * 2, [-1]), [random(37, 300)], [37]),
    "pointwise": (lambda x, y: x * y + 1, [random(67, 100), random(100)], []),
}


def only_task(name, target):
    function, arrays, dynamic = KERNELS[name]
    (task,) = tasks_of(build(function, arrays, dynamic), Settings(target), {f"n{n}": n for n in dynamic})
    return pickle.loads(pickle.dumps(task))


@pytest.mark.one_in(18)
@pytest.mark.parametrize(("name", "target"), [*product(KERNELS, ["cpu", *GPU_TARGETS]), ("narrow", HOPPER)])
def test_random_schedules_are_right(name, target):
    task, chance = only_task(name, target), Random(0)
    space, inputs, expected = Space(task), task.inputs(), task.expected()
    samples = [space.sample(chance) for _ in range(SCHEDULES)]
    candidates = {each if number % 2 else space.mutate(each, chance) for number, each in enumerate(samples)}
    assert len(candidates) > 1
    for candidate in candidates:
        assert space.complete(candidate.knobs) == candidate
        (result,) = Model(task.build(candidate.knobs), device_for(target)).run(inputs)
        assert_matches(result, expected[0])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", KERNELS)
def test_a_tasks_knobs_reach_its_kernel_in_the_model(name):
    task, (function, arrays, dynamic) = only_task(name, "cpu"), KERNELS[name]
    space, chance = Space(task), Random(1)
    candidate = next(each for _ in range(99) if (each := space.sample(chance)) != space.default)
    program = compile_module(build(function, arrays, dynamic), Settings(tuning={task.key: candidate.knobs}))
    assert program.kernels[0].schedule in candidate.schedule
    assert program.kernels[0].schedule not in space.default.schedule


def test_both_of_hoppers_loops_are_in_the_space():
    space, chance = Space(only_task("narrow", HOPPER)), Random(0)
    assert {space.sample(chance).knobs["warpgroups"] for _ in range(20)} == {0, 1}


def test_knobs_that_do_not_suit_give_the_default():
    space = Space(only_task("product", "cpu"))
    assert space.complete({"rows": 1000, "vectors": -1, "unknown": 3}) == space.default


def test_equal_layers_are_one_task_whatever_their_epilogues():
    def layers(x):
        first, second = (x.builder.constant(random(32, 32, seed=seed)) for seed in (1, 2))
        return matmul(matmul(x, first) + 1, second) * 2

    (task,) = tasks_of(build(layers, [random(5, 32)]), Settings(), {})
    assert (task.kind, task.count) == ("contract", 2)
