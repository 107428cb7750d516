"""Host memory as a device's buffers."""

import ctypes
import mmap

from tilewright.base.dtypes import Array
from tilewright.runtime import hal, memory

MARGIN_PAGES = 64


class CpuBuffer(hal.Buffer):
    __slots__ = ("address", "array", "nbytes")

    def __init__(self, array: Array) -> None:
        self.array, self.address, self.nbytes = array, array.ctypes.data, array.nbytes

    @staticmethod
    def at(address: int) -> "CpuBuffer":
        """For a kernel's argument alone. The caller keeps the memory alive, and has checked its size."""
        buffer = CpuBuffer.__new__(CpuBuffer)
        buffer.address = address
        return buffer

    def download(self, array: hal.AnyArray) -> None:
        if array is not self.array:
            assert not isinstance(array, hal.DeviceArray) and array.nbytes == self.nbytes
            ctypes.memmove(array.ctypes.data, self.address, self.nbytes)


def allocate(nbytes: int) -> CpuBuffer:
    """A padded window's loads start outside a tensor, with their lanes masked off. Where no page is
    present, that slowed a small depthwise convolution 2.3 times on Zen 5. Reading a page makes it so."""
    margin = min(nbytes // 4 // mmap.PAGESIZE, MARGIN_PAGES) * mmap.PAGESIZE
    block = memory.allocate(nbytes + 2 * margin)
    for edge in (block[:margin], block[margin + nbytes :]) if margin else ():
        edge[:: mmap.PAGESIZE].any()
    return CpuBuffer(block[margin : margin + nbytes])
