"""All that differs between a GPU and the rehearsal on the simulator."""

import gc
from functools import partial

import torch

from tilewright.runtime import dlpack
from tilewright.simulator.driver_api import SIMULATED


def place_for(device):
    return Rehearsal() if device == "cuda-sim" else Hardware()


class Hardware:
    is_tiny, compile_backend = False, "inductor"
    device, torch_device = "cuda", torch.device("cuda")
    flush_bytes = 256 << 20
    """Several times any L2 cache. Writing it also takes longer than Python needs to queue a launch."""

    def __init__(self):
        torch.backends.cudnn.benchmark = True

    def tensor(self, x):
        """A copy on the device: as PyTorch holds it, and as Tilewright is given it."""
        x = x.to(self.torch_device)
        return x, x

    def synchronize(self):
        torch.cuda.synchronize()

    def captured(self, function, stream):
        """A function that queues the same kernels on the stream as one CUDA graph, and where they write."""
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            for _ in range(3):
                function()
        torch.cuda.synchronize()
        gc.collect()  # Freeing memory would spoil a capture.
        with torch.cuda.graph(graph, stream=side):
            result = function()
        return partial(_replay, graph, torch.cuda.ExternalStream(int(stream))), result


def _replay(graph, stream):
    with torch.cuda.stream(stream):
        graph.replay()


class Rehearsal:
    """PyTorch runs on the CPU, and `torch.compile` only traces."""

    is_tiny, compile_backend, flush_bytes = True, "aot_eager", 1024
    device, torch_device = "cuda-sim", torch.device("cpu")

    def tensor(self, x):
        lent = SimulatedTensor(x)
        return lent.tensor, lent

    def synchronize(self):
        pass

    def captured(self, function, stream):
        return function, function()


class SimulatedTensor:
    """It lies in the simulator's memory, which PyTorch sees as the host's."""

    def __init__(self, x):
        self.address = SIMULATED.memory.allocate(x.nbytes)
        memory = torch.from_numpy(SIMULATED.memory.view(self.address, x.nbytes))
        self.tensor = memory.view(x.dtype).view(x.shape).copy_(x)

    def __dlpack_device__(self):
        return dlpack.EXTENSION, 0

    def __dlpack__(self, *, stream, max_version):
        capsule = self.tensor.__dlpack__(max_version=max_version)
        described, _ = dlpack._open(capsule)
        described.data, described.byte_offset = self.address, 0
        return capsule
