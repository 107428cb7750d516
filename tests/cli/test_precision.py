"""A `precision` that is ignored leaves the error of f32, and these fail."""

import numpy as np
import onnx
import pytest
from support.graphs import GPU_TARGETS
from support.kernel_models import parse
from support.onnx_models import random
from support.precisions import narrowed

import tilewright as tw

X, W = random(24, 96), random(96, 80)
MODEL = parse("(float[24,96] x) => (float[24,80] y) { y = MatMul(x, w) }", w=W)


def error(actual, left, right):
    expected = left.astype(np.float64) @ right.astype(np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture(params=["tw.compile", "run", "compile"])
def result(request, cli):
    def compute(target, precision):
        device = GPU_TARGETS.get(target, "cpu")
        if request.param == "tw.compile":
            return tw.compile(MODEL, target, precision=precision, device=device)(X)[0]
        onnx.save(MODEL, "model.onnx")
        np.savez("x.npz", x=X)
        options = "model.onnx", "--target", target, "--device", device, "--precision", precision
        if request.param == "compile":
            assert cli("compile", *options, "-o", "model.twm").status == 0
            return tw.load("model.twm", device=device)(X)[0]
        assert cli("run", *options, "--inputs", "x.npz", "-o", "y.npz").status == 0
        with np.load("y.npz") as outputs:
            return outputs["y"]

    return compute


@pytest.mark.one_in(4)
@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16", "w8", "int8"])
@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_operands_are_rounded(result, target, precision):
    y = result(target, precision)
    if (target, precision) == ("cpu", "tf32"):  # A target without such an instruction computes in f32.
        assert error(y, X, W) < 1e-6
        return
    assert error(y, X, W) > 1e-4
    assert error(y, *narrowed(X, W, precision, target)) < 1e-6
