"""A `precision` that is ignored leaves the error of f32, and these fail."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.graphs import GPU_TARGETS
from support.kernel_models import parse
from support.onnx_models import random

import tilewright as tw

X, W = random(24, 96), random(96, 80)
MODEL = parse("(float[24,96] x) => (float[24,80] y) { y = MatMul(x, w) }", w=W)


def narrowed(precision):
    """The operands, as the precision defines them."""
    if precision == "w8":
        scales = np.abs(W).max(0) / 127
        return X, np.rint(W / scales) * scales
    if precision == "tf32":
        return [((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (X, W)]
    return [x.astype({"f16": np.float16, "bf16": ml_dtypes.bfloat16}[precision]) for x in (X, W)]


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


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16", "w8"])
@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_operands_are_rounded(result, target, precision):
    y = result(target, precision)
    if (target, precision) == ("cpu", "tf32"):  # A target without such an instruction computes in f32.
        assert error(y, X, W) < 1e-6
        return
    assert error(y, X, W) > 1e-4
    assert error(y, *narrowed(precision)) < 1e-6
