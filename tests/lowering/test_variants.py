"""Typical sizes choose schedules. On a GPU a fusion of dynamic sizes has one for each class of them."""

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, assert_matches, check, compiled, kernel_count, run_poisoned
from support.kernel_models import DEPTH, batched_product, deep_product
from support.onnx_models import random, run_onnxruntime

import tilewright as tw
from tilewright.base.dim_syntax import parse_dim
from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Variable, estimate, evaluate
from tilewright.compiler import compile_module
from tilewright.ir import primitives as p
from tilewright.ir.composites import matmul, softmax
from tilewright.ir.tensor import GraphBuilder
from tilewright.runtime.model import Model
from tilewright.runtime.program import Dispatch
from tilewright.settings import Settings


def running(model, **sizes):
    dispatches = [each for each in model.program.commands if isinstance(each, Dispatch)]
    return [each.kernel for each in dispatches if evaluate(each.workgroups, sizes) > 0]


def first_border(model):
    """The most rows at which the same kernels run as at one."""
    first = running(model, batch=1, length=1)
    return next(4**n for n in range(9) if running(model, batch=1, length=4**n + 1) != first)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", GPU_TARGETS)
def test_one_of_the_kernels_runs_in_a_saved_model(name, tmp_path):
    tw.compile(batched_product(), name, device=GPU_TARGETS[name]).save(tmp_path / "model.twm")
    model = tw.load(tmp_path / "model.twm", device=GPU_TARGETS[name])
    kernels = model.program.kernels
    assert len({each.schedule for each in kernels}) == len(kernels) > 1
    border = first_border(model)
    for batch, length, number in [(1, 1, 0), (2, border // 2, 0), (1, border + 1, 1)]:
        assert running(model, batch=batch, length=length) == [kernels[number].name]
        x = random(batch, length, DEPTH)
        expected = run_onnxruntime(batched_product(), {"x": x})
        assert_matches(run_poisoned(model, [x], expected)[0], expected[0])
    assert running(model, batch=0, length=5) == []
    assert model(random(0, 5, DEPTH))[0].shape == (0, 5, 96)


@pytest.mark.parametrize("shapes", [{"batch": 64, "length": 128}, {"batch": range(1, 3), "length": 128}])
def test_rows_that_are_few_or_known_need_one_kernel(shapes):
    assert kernel_count(tw.compile(batched_product(), "cuda:sm_80", shapes=shapes)) == 1


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", GPU_TARGETS)
def test_few_rows_of_a_deep_product_are_split(name):
    model = tw.compile(deep_product(), name, device=GPU_TARGETS[name], shapes={"batch": range(1, 9)})
    border = next(n for n in (4**k for k in range(9)) if len(running(model, batch=1, length=n + 1)) == 1)
    for batch, length, kernels in [(1, 1, 2), (3, 7, 2), (1, border, 2), (1, border + 1, 1), (2, 0, 0)]:
        assert len(running(model, batch=batch, length=length)) == kernels
        x = random(batch, length, 1024)
        expected = run_onnxruntime(deep_product(), {"x": x})
        assert_matches(run_poisoned(model, [x], expected)[0], expected[0])
    sizes = {"batch": 8, "length": 1 << 20}
    assert evaluate(model.program.arena_bytes, sizes) < 1 << 20


def convolution(x):
    windows = x.pad((0, 1, 1, 0), (0, 1, 1, 0)).apply(p.Window(1, (3, 3), (1, 1), (1, 1)))
    return windows.apply(p.Contract(3, DType.f32), x.builder.constant(random(9 * 128, 8))) * 2


def test_a_convolution_of_any_height_is_split():
    x, dynamic = random(2, 5, 3, 128), [2, 5]
    model = check(convolution, x, dynamic=dynamic, target="cuda:sm_80")
    assert len(running(model, n2=2, n5=5)) == 2


def most_workgroups(model, **sizes):
    dispatches = [each for each in model.program.commands if isinstance(each, Dispatch)]
    return max(evaluate(each.workgroups, sizes) for each in dispatches)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "function",
    [lambda x: softmax(x, [2]), lambda x: matmul(x, x.builder.constant(random(1024, 256)))],
    ids=["softmax", "product"],
)
def test_each_size_gets_half_the_workgroups_that_it_would_alone(function):
    model = compiled(function, random(3, 5, 1024), dynamic=[3, 5], target="cuda:sm_80")
    for batch, length in [(1, 50), (7, 100)]:
        pinned = compiled(function, np.empty((batch, length, 1024), np.float32), target="cuda:sm_80")
        assert 2 * most_workgroups(model, n3=batch, n5=length) >= most_workgroups(pinned)


@pytest.mark.parametrize(
    ("variable", "text", "planned"),
    [
        (Variable("n"), "n", 128),
        (Variable("n", typical=4), "n~4", 4),
        (Variable("n", 1, 4096, 900), "n[1..4096]~900", 900),
        (Variable("n", 1, 8, 900), "n[1..8]~900", 8),
        (Variable("a b", typical=2), '"a b"~2', 2),
    ],
)
def test_a_typical_size_prints_and_parses(variable, text, planned):
    assert str(variable.expr) == text
    assert parse_dim(str(3 * variable.expr + 1)) == 3 * variable.expr + 1
    assert estimate(parse_dim(text)) == planned


@pytest.mark.parametrize("name", ["cpu", "cuda:sm_80"])
def test_a_typical_size_changes_the_schedule_and_not_the_result(name):
    x, w, schedules = random(37, 16), random(16, 200), set()
    for typical in (1, 1000):
        builder = GraphBuilder()
        rows = builder.input(TensorType(DType.f32, (Variable("n", typical=typical).expr, 16)))
        module = builder.finish(["x"], [("y", matmul(rows, builder.constant(w)))])
        model = Model(compile_module(module, Settings(name)), GPU_TARGETS.get(name))
        assert_matches(model(x)[0], (x.astype(np.float64) @ w).astype(np.float32))
        schedules.add(model.program.kernels[-1].schedule)
    assert len(schedules) == 2
