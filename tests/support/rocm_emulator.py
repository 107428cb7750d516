"""The device `rocm` on the emulator in a checkout of tinygrad, which TILEWRIGHT_TINYGRAD names.

It was written for commit a9069c1. Where that departs from AMD's instruction set, `_corrected` takes over.
"""

import ctypes
import os
import re
import struct
import sys
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest

from tilewright.runtime.drivers.rocm.api import Hip
from tilewright.runtime.drivers.rocm.driver import AmdGpu, RocmDriver

FAMILIES = {"gfx9": "cdna", "gfx11": "rdna3", "gfx12": "rdna4"}
FIRST_VGPR, ZERO, THIRD_SOURCE_BIT = 256, 128, 50


@cache
def emulator():
    if not (checkout := os.environ.get("TILEWRIGHT_TINYGRAD")):
        pytest.skip("TILEWRIGHT_TINYGRAD names no checkout of tinygrad")
    sys.path.insert(0, checkout)
    from test.mockgpu.amd import emu

    emu._decode_at = partial(_corrected, emu, emu._decode_at)
    written = emu.get_pcode  # Its 24-bit operands lose their signs.
    emu.get_pcode = lambda op: re.sub(r"(S\d)\.i24", r"((\1.i32 << 8) >> 8)", written(op))
    return emu


def _array(pointer, *shape, dtype=np.uint32):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * nbytes).from_address(pointer.value), dtype).reshape(shape)


def _corrected(emu, decode, pc, family):
    """What the emulator would call for the instruction at `pc`, or our own function in its place."""
    instruction = emu.decode_inst(ctypes.string_at(pc, 16), family)
    name, wave = emu._op_name(instruction), emu._wave_size(family)

    def register(field):
        return getattr(instruction, field).offset - FIRST_VGPR

    def run(step, scalars, vectors, _memory, shared, _scratch, accumulators):
        step(_array(vectors, 256, wave), _array(accumulators, 256, wave), shared.value, active_lanes(scalars))
        _array(scalars, emu.SGPR_COUNT)[emu.PC_LO_IDX :][:2].view(np.uint64)[0] += instruction.size()

    def active_lanes(scalars):
        low, high = _array(scalars, emu.SGPR_COUNT)[emu.EXEC_LO.offset :][:2].tolist()
        return np.array([lane for lane in range(wave) if (low | high << 32) >> lane & 1], int)

    def call(runner, *buffers):
        runner[1].fxn(*[buffers[number] for number in runner[0].arg.globals])

    def access(runner, *buffers):
        """It reads at the addresses of inactive lanes too, so they borrow an active one's."""
        active, first = (
            active_lanes(buffers[0]),
            register("vaddr" if hasattr(instruction, "vaddr") else "addr"),
        )
        if not active.size:
            return run(lambda *_: None, *buffers)
        addresses, idle = _array(buffers[1], 256, wave)[first:][:2], np.setdiff1d(range(wave), active)
        own, addresses[:, idle] = addresses[:, idle], addresses[:, active[:1]]
        call(runner, *buffers)
        addresses[:, idle] = own

    def multiply_from_zero(runner, *buffers):
        _array(buffers[1], 256, wave)[register("vdst") :][:8] = 0
        call(runner, *buffers)

    def offset():
        return instruction.offset1 << 8 | instruction.offset0

    def permute(vectors, _accumulators, _shared, active):
        sources = (vectors[register("addr")] + offset()) // 4 % wave
        vectors[register("vdst"), active] = vectors[register("data0"), sources][active]

    def load_half(vectors, _accumulators, shared, active):
        halves = vectors[register("vdst")].view(np.uint16).reshape(wave, 2)
        for lane in active:
            address = shared + (int(vectors[register("addr"), lane]) + offset()) % 2**32
            halves[lane, int(name.endswith("_HI"))] = ctypes.c_uint16.from_address(address).value

    def store_accumulators(vectors, accumulators, shared, active):
        words = int(name.rpartition("_B")[2]) // 32
        parts = [("data0", offset())]
        if "WRITE2" in name:
            unit = 4 * words * (64 if "ST64" in name else 1)
            parts = [("data0", instruction.offset0 * unit), ("data1", instruction.offset1 * unit)]
        for field, further in parts:
            for lane in active:
                data = accumulators[register(field) :][:words, lane].tobytes()
                address = shared + (int(vectors[register("addr"), lane]) + further) % 2**32
                ctypes.memmove(address, data, len(data))

    if "BPERMUTE" in name:
        function = partial(run, permute)
    elif name.startswith(("DS_LOAD_U16_D16", "DS_READ_U16_D16")):
        function = partial(run, load_half)
    elif name.startswith("DS_WRITE") and getattr(instruction, "acc", 0):
        function = partial(run, store_accumulators)
    elif name.startswith(("GLOBAL_LOAD", "GLOBAL_STORE", "DS_")):
        function = partial(access, decode(pc, family)[0])
    elif "WMMA" in name and instruction.src2.offset == ZERO:
        word = int.from_bytes(ctypes.string_at(pc, 8), "little")
        word += instruction.vdst.offset - ZERO << THIRD_SOURCE_BIT
        function = partial(multiply_from_zero, emu._get_runner(word.to_bytes(12, "little"), family))
    else:
        return decode(pc, family)
    program = SimpleNamespace(arg=SimpleNamespace(globals=range(6)))
    return (program, SimpleNamespace(fxn=function)), instruction


def _loaded(image):
    """The segments of a code object in memory, and where each symbol lies."""
    headers, sections = struct.unpack_from("<QQ", image, 32)
    header_count, _, section_count = struct.unpack_from("<HHH", image, 56)
    segments = [struct.unpack_from("<IIQQQQQ", image, headers + 56 * n) for n in range(header_count)]
    memory = ctypes.create_string_buffer(max(each[3] + each[6] for each in segments) + 64)
    for kind, _, start, address, _, size, _ in segments:
        if kind == 1:
            memory[address : address + size] = image[start : start + size]
    table = [struct.unpack_from("<IIQQQQI", image, sections + 64 * n) for n in range(section_count)]
    _, _, _, _, start, size, link = next(each for each in table if each[1] == 11)
    symbols = {}
    for name, _, _, _, value, _ in struct.iter_unpack("<IBBHQQ", image[start : start + size]):
        symbols[image[table[link][4] + name :].partition(b"\0")[0]] = ctypes.addressof(memory) + value
    return memory, symbols


class EmulatedHip(Hip):
    """Device memory is the host's, and all work is done at once."""

    def __init__(self, chip):
        self.emu, self.chip, self.blocks = emulator(), chip, {}
        self.family = next(family for start, family in FAMILIES.items() if chip.startswith(start))

    def __getattr__(self, name):
        """Contexts, streams and events have nothing to do."""
        return lambda *_: 0

    cuCtxPushCurrent = cuCtxPopCurrent = lambda *_: None

    def properties(self, index):
        sizes = {"totalGlobalMem": 1 << 32, "sharedMemPerBlock": 64 << 10}
        return SimpleNamespace(name=b"emulator", gcnArchName=self.chip.encode(), **sizes)

    def cuMemAlloc(self, nbytes, _flags=0):
        block = np.full(nbytes + 512, 0xFF, np.uint8)
        self.blocks[address := block.ctypes.data + -block.ctypes.data % 256] = block
        return address

    def cuMemFree(self, address):
        del self.blocks[address]

    def cuMemcpyDtoDAsync(self, target, source, nbytes, _stream):
        ctypes.memmove(target, source, nbytes)

    cuMemHostAlloc, cuMemFreeHost = cuMemAlloc, cuMemFree
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync

    def _fill(width):
        def fill(self, address, value, count, _stream):
            ctypes.memmove(address, value.to_bytes(width, "little") * count, width * count)

        return fill

    cuMemsetD8Async, cuMemsetD16Async, cuMemsetD32Async = map(_fill, (1, 2, 4))

    def cuModuleLoadData(self, image):
        return _loaded(image)

    def cuModuleGetFunction(self, module, name):
        return module[1][name + b".kd"]

    def cuFuncGetAttribute(self, _attribute, _function):
        return 1024

    def cuLaunchKernel(self, descriptor, grid, _y, _z, threads, _ty, _tz, shared, _stream, pointers, _extra):
        fields = struct.unpack("<III4xq28xIH6x", ctypes.string_at(descriptor, 64))
        _, scratch, argument_bytes, entry, resources, properties = fields
        assert properties & 0x7F in (0b1000, 0b1001), "it wants more than its arguments and its scratch"
        places = (ctypes.c_size_t * (argument_bytes // 8)).from_address(pointers)
        arguments = ctypes.create_string_buffer(b"".join(ctypes.string_at(each, 8) for each in places), 4096)
        address = ctypes.addressof(arguments)
        user = [0] * 4 * (properties & 1) + [address % 2**32, address >> 32]
        resources |= -(-shared // 512) << 15
        shape = grid, 1, 1, threads, 1, 1
        self.emu.run_asm(descriptor + entry, 0, *shape, address, resources, scratch, self.family, user)


class EmulatedDriver(RocmDriver):
    def __init__(self, chip):
        self.api = EmulatedHip(chip)

    def _gpus(self):
        return [AmdGpu(self.api, 0)]
