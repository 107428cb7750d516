"""Typical sizes choose schedules. On a GPU a product with many dynamic rows has a second one for few."""

import numpy as np
import pytest
from support.graphs import GPU_TARGETS, assert_matches, kernel_count, run_poisoned
from support.kernel_models import AROUND_THE_GUARD, DEPTH, batched_product
from support.onnx_models import random, run_onnxruntime

import tilewright as tw
from tilewright.base.dim_syntax import parse_dim
from tilewright.base.dtypes import DType
from tilewright.base.settings import Settings
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import Variable, estimate, evaluate
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul
from tilewright.ir.tensor import GraphBuilder
from tilewright.runtime.model import Model
from tilewright.runtime.program import Dispatch


def running(model, **sizes):
    dispatches = [each for each in model.program.commands if isinstance(each, Dispatch)]
    return [each.kernel for each in dispatches if evaluate(each.workgroups, sizes) > 0]


@pytest.mark.parametrize("name", GPU_TARGETS)
def test_one_of_two_kernels_runs_in_a_saved_model(name, tmp_path):
    tw.compile(batched_product(), name, device=GPU_TARGETS[name]).save(tmp_path / "model.twm")
    model = tw.load(tmp_path / "model.twm", device=GPU_TARGETS[name])
    few, many = model.program.kernels
    assert few.schedule != many.schedule
    for (batch, length), kernel in zip([(1, 1), *AROUND_THE_GUARD], [few, few, many], strict=True):
        assert running(model, batch=batch, length=length) == [kernel.name]
        x = random(batch, length, DEPTH)
        expected = run_onnxruntime(batched_product(), {"x": x})
        assert_matches(run_poisoned(model, [x], expected)[0], expected[0])
    assert running(model, batch=0, length=5) == []
    assert model(random(0, 5, DEPTH))[0].shape == (0, 5, 96)


@pytest.mark.parametrize("shapes", [{"batch": 1}, {"batch": 64, "length": 128}, {"batch": range(1, 3)}])
def test_rows_that_are_few_or_known_need_one_kernel(shapes):
    assert kernel_count(tw.compile(batched_product(), "cuda:sm_80", shapes=shapes)) == 1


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
    x, w, schedules = random(37, 48), random(48, 200), set()
    for typical in (1, 1000):
        builder = GraphBuilder()
        rows = builder.input(TensorType(DType.f32, (Variable("n", typical=typical).expr, 48)))
        module = builder.finish(["x"], [("y", matmul(rows, builder.constant(w)))])
        model = Model(compile_module(module, Settings(name)), GPU_TARGETS.get(name))
        assert_matches(model(x)[0], (x.astype(np.float64) @ w).astype(np.float32))
        schedules.add(model.program.kernels[-1].schedule)
    assert len(schedules) == 2
