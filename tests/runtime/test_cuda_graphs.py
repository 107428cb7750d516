"""One graph serves all sizes at which the same kernels run."""

import numpy as np
import pytest
from support.cuda import DeviceTensor, plug_in
from support.graphs import build, random

from tilewright.base.dtypes import DType
from tilewright.compiler import compile_module
from tilewright.ir.composites import matmul, softmax
from tilewright.runtime.drivers.cuda_hip.script import roomy
from tilewright.runtime.model import Model
from tilewright.settings import Settings
from tilewright.simulator.driver_api import DriverApi

W = random(128, 128, dtype=DType.f16) / np.float16(8)


def layers(x, w):
    return matmul(softmax(matmul(x, w), [-1]) * x, w)


def expected(x):
    powers = np.exp(x.astype(np.float64) @ W)
    return (powers / powers.sum(-1, keepdims=True) * x) @ W


def model_for(target, device="cuda-sim"):
    return Model(compile_module(build(layers, [W[:77], W], [77]), Settings(target)), device)


@pytest.mark.one_in(4)
@pytest.mark.parametrize(
    ("target", "version"), [("cuda:sm_80", 13000), ("cuda:sm_90a", 13000), ("cuda:sm_80", 11040)]
)
def test_new_lengths_build_no_graph(monkeypatch, target, version):
    api, model = plug_in(monkeypatch, DriverApi(version)), model_for(target)
    for rows in 20, 64, 17, 33, 0, 20:  # One class of sizes, so the same variants run.
        x = random(rows, 128, dtype=DType.f16)
        np.testing.assert_allclose(model(x, W)[0], expected(x), atol=3e-4)
    assert api.calls["cuGraphInstantiate"] == (version >= 12000)
    assert api.calls["cuGraphAddDependencies"] == 2 * (target == "cuda:sm_90a")


def test_nearby_lengths_and_new_buffers_update_no_node(monkeypatch):
    api, model = plug_in(monkeypatch, DriverApi()), model_for("cuda:sm_80")
    for rows in 60, 61, 63:
        x = random(rows, 128, dtype=DType.f16)
        np.testing.assert_allclose(model(DeviceTensor(api, x), W)[0], expected(x), atol=3e-4)
    assert api.calls["cuGraphExecKernelNodeSetParams"] == 0


def test_hardware_allocates_no_buffer_for_a_shorter_length(monkeypatch):
    api, model = plug_in(monkeypatch, DriverApi(), "cuda"), model_for("cuda:sm_80", "cuda")
    model(W[:40], W)
    api.calls.clear()
    np.testing.assert_allclose(model(W[:23], W)[0], expected(W[:23]), atol=3e-4)
    assert api.calls["cuMemAlloc"] == 0


def test_a_kernel_that_is_launched_early_waits_before_any_load_of_a_tensor():
    for ptx in model_for("cuda:sm_90").program.binary.images:
        before, wait, after = ptx.partition(b"griddepcontrol.wait")
        assert wait and b".global" in after and b".nc" not in ptx
        assert all(b".b64" in line for line in before.splitlines() if b"ld.global" in line)


def test_grids_are_rounded_up_a_little():
    assert [roomy(n) for n in (1, 3, 129, 256, 257, 2049, 10_000)] == [1, 4, 256, 256, 512, 2560, 10_240]
