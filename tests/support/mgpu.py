"""The `mgpu*` wrappers on the CPU, which keep the books of streams, events and memory.

Work is queued, and runs only when something waits for it. So a missing dependency gives wrong bytes.
"""

import ctypes
import operator
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from ctypes import c_void_p as pointer
from functools import partial
from itertools import count

import llvmlite.binding as llvm
import numpy as np
from xdsl.backend.llvm.convert import convert_module

from tilewright.runtime.drivers.cpu.processor import host_machine
from tilewright.runtime.memory import allocate

WORDS = {8: c_uint8, 16: c_uint16, 32: c_uint32, 64: c_uint64}
SIGNATURES = {
    "StreamCreate": [pointer],
    "StreamSynchronize": [None, pointer],
    "StreamDestroy": [None, pointer],
    "StreamWaitEvent": [None, pointer, pointer],
    "EventCreate": [pointer],
    "EventRecord": [None, pointer, pointer],
    "EventDestroy": [None, pointer],
    "MemAlloc": [pointer, c_uint64, pointer, c_uint8],
    "MemFree": [None, pointer, pointer],
    "Memcpy": [None, pointer, pointer, c_uint64, pointer],
    **{f"Memset{bits}": [None, pointer, word, c_uint64, pointer] for bits, word in WORDS.items()},
    "ModuleGetFunction": [pointer, pointer, c_char_p],
    "LaunchKernel": [None, pointer, *[c_int64] * 6, c_int32, pointer, pointer, pointer, c_uint64],
}


def within(value, low, high):
    return min(max(value, low), high)


class Work:
    def __init__(self, action=None, *after):
        self.action, self.after = action, after

    def finish(self):
        action, after, self.action, self.after = self.action, self.after, None, ()
        for earlier in after:
            earlier.finish()
        if action:
            action()


class Wrappers:
    """`kernels` maps a name to `function(grid, shared_bytes, argument addresses) -> action`."""

    def __init__(self, module, kernels=None):
        self.kernels, self.functions = kernels or {}, {}
        self.calls, self.faults, self.handles = [], [], count(1)
        self.streams, self.events, self.memory, self.kept = {}, {}, {}, [pointer(0xC0DE)]
        self.engine = llvm.create_lljit_compiler(host_machine())
        module.verify()
        self.text = str(convert_module(module, fallback_target_triple=None))
        llvm.parse_assembly(self.text).verify()
        self.builder = llvm.JITLibraryBuilder().add_ir(self.text).add_current_process()
        for name, operation in [("Add", operator.add), ("Multiply", operator.mul), ("Check", within)]:
            self.kept.append(CFUNCTYPE(*[c_int64] * (4 if name == "Check" else 3))(operation))
            self.builder.import_symbol(f"tilewright{name}", ctypes.cast(self.kept[-1], pointer).value)
        self.builder.import_symbol("kernels_module", ctypes.addressof(self.kept[0]))
        for name, signature in SIGNATURES.items():
            self.kept.append(CFUNCTYPE(*signature)(partial(self.logged, name)))
            self.builder.import_symbol(f"mgpu{name}", ctypes.cast(self.kept[-1], pointer).value)

    def run(self, name, *arguments, result=None):
        """Call a lowered function once, and check that it gave back all that it took."""
        library = self.builder.export_symbol(name).link(self.engine, "host")
        value = CFUNCTYPE(result, *map(type, arguments))(library[name])(*arguments)
        assert not self.faults
        assert (self.streams, self.events, self.memory) == ({}, {}, {})
        return value

    def logged(self, name, *arguments):
        self.calls.append((f"mgpu{name}", *arguments))
        try:
            if name.startswith("Memset"):
                return self.memset(WORDS[int(name.removeprefix("Memset"))], *arguments)
            return getattr(self, name)(*arguments)
        except Exception as fault:  # ctypes would only print it.
            self.faults.append((name, arguments, fault))

    def enqueue(self, stream, action, *after):
        self.streams[stream] = Work(action, self.streams[stream], *after)

    def memset(self, word, target, value, length, stream):
        self.enqueue(stream, lambda: np.frombuffer((word * length).from_address(target), word).fill(value))

    def StreamCreate(self):
        self.streams[stream := next(self.handles)] = Work()
        return stream

    def StreamSynchronize(self, stream):
        self.streams[stream].finish()

    def StreamDestroy(self, stream):
        del self.streams[stream]

    def StreamWaitEvent(self, stream, event):
        self.enqueue(stream, None, self.events[event])

    def EventCreate(self):
        self.events[event := next(self.handles)] = Work()
        return event

    def EventRecord(self, event, stream):
        assert event in self.events
        self.events[event] = self.streams[stream]

    def EventDestroy(self, event):
        del self.events[event]

    def MemAlloc(self, size, stream, shared):
        assert stream in self.streams
        self.kept.append(memory := allocate(size + 1))
        memory.fill(0xFF)
        self.memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def MemFree(self, address, stream):
        self.enqueue(stream, lambda: self.memory.pop(address).fill(0xFF))

    def Memcpy(self, target, source, size, stream):
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def ModuleGetFunction(self, module, name):
        assert module == self.kept[0].value
        self.functions[function := next(self.handles)] = self.kernels[name.decode()]
        return function

    def LaunchKernel(self, function, *arguments):
        *grid, shared, stream, addresses, extra, length = arguments
        assert extra is None
        addresses = list((pointer * length).from_address(addresses))
        self.enqueue(stream, self.functions[function](grid, shared, addresses))
