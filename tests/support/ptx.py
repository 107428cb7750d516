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


def box_kernel(box, corner):
    """One warp copies a box of its tensor map to shared memory, and stores those bytes in `out`."""
    nbytes = 2 * int(np.prod(box))
    words = "".join(
        f"ld.shared.b32 %word, [%at+{row}]; st.global.b32 [%out+{row}], %word;"
        for row in range(0, nbytes, 128)
    )
    return f""".version 8.0 .target sm_90a .address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry box(.param .u64 out, .param .u64 source, .param .u64 status, .param .align 64 .b8 map[128]) {{
.reg .pred %first, done; .reg .b32 %at, %word; .reg .b64 %out, %map;
ld.param.u64 %out, [out]; mov.b64 %map, map; cvta.param.u64 %map, %map; elect.sync _|%first, -1;
@%first mbarrier.init.shared.b64 [tile+{nbytes}], 1; bar.sync 0;
@%first mbarrier.arrive.expect_tx.shared.b64 _, [tile+{nbytes}], {nbytes};
@%first cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.mbarrier::complete_tx::bytes
[tile], [%map, {{{", ".join(map(str, corner))}}}], [tile+{nbytes}];
spin: mbarrier.try_wait.parity.shared.b64 done, [tile+{nbytes}], 0; @!done bra spin;
mov.u32 %at, %tid.x; mad.wide.u32 %out, %at, 4, %out; shl.b32 %at, %at, 2; {words}
ret;
}}"""


def expected_box(array, box, corner):
    """What `box_kernel` stores. In row r, the piece p of 16 bytes lies at p ^ (r % 8)."""
    result = np.zeros(box[::-1], array.dtype)
    for row, outer in enumerate(np.ndindex(result.shape[:-1])):
        for column in range(64):
            index = np.add((*outer, column), corner[::-1])
            if (index >= 0).all() and (index < array.shape).all():
                result[(*outer, column ^ row % 8 * 8)] = array[tuple(index)]
    return result
