"""A graph that was traced on CUDA tensors, run on the simulator with stand-ins for them."""

import numpy as np
import torch
from support.cuda import DeviceTensor, plug_in
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from tilewright.simulator.driver_api import DriverApi
from tilewright.torch_backend.options import Options
from tilewright.torch_backend.partition import Partition


class CudaTensor(DeviceTensor):
    """As much of `torch.Tensor` as the backend uses."""

    dtype = torch.float32
    shape = property(lambda self: self.array.shape)
    is_neg = is_conj = _is_zerotensor = staticmethod(lambda: False)

    def contiguous(self):
        return self


def test_cuda_tensors_choose_the_cuda_target():
    settings = Options().settings(torch.device("cuda:1"))
    assert (settings.target, settings.device) == ("cuda", "cuda:1")


def test_cuda_tensors_never_pass_through_the_host(monkeypatch, programs):
    api, (x, w) = plug_in(monkeypatch, DriverApi()), np.random.default_rng(0).random((2, 8, 8), np.float32)
    with FakeTensorMode():
        examples = [torch.empty(8, 8, device="cuda") for _ in range(2)]
        graph = make_fx(lambda x, w: [torch.ops.aten.tanh(torch.ops.aten.mm(x, w))], tracing_mode="fake")(
            *examples
        )
    run = Partition(graph, Options(target="cuda:sm_80", device="cuda-sim")).finish()

    def allocate(shape, strides, dtype, device):
        assert device.type == "cuda"
        return CudaTensor(api, np.zeros(shape, np.float32))

    monkeypatch.setattr(torch, "empty_strided", allocate)
    api.calls.clear()
    (result,) = run(CudaTensor(api, x), CudaTensor(api, w))
    np.testing.assert_allclose(result.array, np.tanh(x @ w), rtol=1e-5)
    assert programs[0].target == "cuda:sm_80"
    assert api.calls["cuMemcpyHtoDAsync"] == api.calls["cuMemcpyDtoHAsync"] == 1  # The dispatches' blocks.
