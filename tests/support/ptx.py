"""Run PTX on the simulator."""

from typing import NamedTuple

import numpy as np

from tilewright.simulator.memory import GlobalMemory
from tilewright.simulator.module import Module
from tilewright.simulator.tensor_maps import TiledMap


def triple(size):
    return size if isinstance(size, tuple) else (size, 1, 1)


class Mapped(NamedTuple):
    """An argument that is passed as a tensor map. The box has the innermost axis first."""

    array: np.ndarray
    box: tuple

    def encode(self, memory):
        array, packed = self.array, self.array.ravel("K").view(np.uint8)
        address = memory.allocate(packed.size)
        memory.view(address, packed.size)[:] = packed
        return np.void(TiledMap(address, array.shape[::-1], array.strides[::-1], self.box).encode())


def launch(ptx, arguments, grid=1, block=32, shared_bytes=0):
    """Arrays go to the device and come back in place. NumPy scalars are passed by value."""
    memory = GlobalMemory()
    (kernel,) = Module(ptx, memory).kernels.values()
    raw, copies = [], []
    for argument in arguments:
        if isinstance(argument, Mapped):
            argument = argument.encode(memory)
        elif isinstance(argument, np.ndarray):
            address = memory.allocate(argument.nbytes)
            host, device = argument.reshape(-1).view(np.uint8), memory.view(address, argument.nbytes)
            device[:] = host
            copies.append((host, device))
            argument = np.uint64(address)
        raw.append(argument.tobytes())
    counters = kernel.launch(triple(grid), triple(block), shared_bytes, raw)
    for host, device in copies:
        host[:] = device
    return counters


def kernel_text(body):
    """One pointer in %data, the thread in %t, the block in %b, and in %mine the thread's own word of data."""
    return f""".version 7.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 tile[];
.visible .entry k(.param .u64 data) {{
.reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<20>, %t, %b, %i; .reg .b64 %d<9>, %data, %mine;
ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %i, %ntid.x;
mad.lo.u32 %i, %i, %b, %t; mad.wide.u32 %mine, %i, 4, %data;
{body}
ret;
}}"""
