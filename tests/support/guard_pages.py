"""A CPU device on which an access outside a tensor is a fault, and a way to survive that fault."""

import ctypes
import faulthandler
import mmap
import os
import signal
import traceback
import warnings
from dataclasses import replace

import numpy as np

from tilewright.runtime.drivers.cpu.buffers import CpuBuffer
from tilewright.runtime.drivers.cpu.driver import CpuDevice, CpuEvent
from tilewright.runtime.instance import Instance
from tilewright.runtime.model import Model
from tilewright.runtime.program import (
    ALIGNMENT,
    FIRST_ARGUMENT_SLOT,
    Barrier,
    Copy,
    Dispatch,
    Fill,
    Reference,
)

GUARD = 1 << 20
POISON = 0xFF
"""NaN in every float type."""
PATIENCE_SECONDS = 120

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced(CpuBuffer):
    """Poisoned bytes between pages that allow no access. They touch those after them, or those before."""

    def __init__(self, nbytes, at_end, alignment):
        room = nbytes + -nbytes % mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * GUARD, flags=mmap.MAP_PRIVATE), np.uint8)
        assert not any(_mprotect(pages.ctypes.data + start, GUARD, 0) for start in (0, GUARD + room))
        inside, start = pages[GUARD:][:room], (room - nbytes) // alignment * alignment if at_end else 0
        inside[:] = POISON
        self.margins = inside[:start], inside[start + nbytes :]
        self.array, self.address = inside[start : start + nbytes], pages.ctypes.data + GUARD + start
        self.nbytes = nbytes


class GuardedDevice(CpuDevice):
    """Runs one command at a time on fenced copies of its tensors, so those in the arena are apart too."""

    def __init__(self, at_end):
        super().__init__(threads=1)
        self.at_end = at_end

    def flow(self, executable, program):
        return None

    def allocate(self, nbytes):
        return Fenced(nbytes, self.at_end, ALIGNMENT)

    def recorder(self, executable, commands):
        return lambda sizes: (executable, commands, sizes)

    def submit(self, commands, table, timed=False):
        executable, commands, sizes = commands
        for command in commands:
            if not isinstance(command, Barrier):
                self._run(executable, command, sizes, table)
        return CpuEvent()

    def _run(self, executable, command, sizes, table):
        places, alone = _apart(command)
        fenced, homes = {}, {}
        for place, extent in places:
            buffer, start, nbytes = table[place.slot], sizes[place.offset], sizes[extent]
            assert not nbytes or 0 <= start <= buffer.nbytes - nbytes, f"{command} passes a buffer's end"
            if (place, extent) not in fenced:
                alignment = ALIGNMENT if place.slot < FIRST_ARGUMENT_SLOT else 1
                copy = fenced[place, extent] = Fenced(nbytes, self.at_end, alignment)
                ctypes.memmove(copy.address, buffer.address + start, nbytes)
                homes[copy] = buffer.address + start, copy.array.copy()
        recorded = super().recorder(executable, [alone])(sizes)
        super().submit(recorded, [fenced[each] for each in places]).wait()
        for copy, (address, before) in homes.items():
            assert all((margin == POISON).all() for margin in copy.margins), f"{command} stores out of bounds"
            if not np.array_equal(copy.array, before):
                ctypes.memmove(address, copy.address, copy.nbytes)


def _apart(command):
    """Each place that the command uses, with its bytes, and the command with a slot for each of those."""
    match command:
        case Dispatch():
            slots = tuple(map(Reference, range(len(command.bindings))))
            return list(zip(command.bindings, command.extents, strict=True)), replace(command, bindings=slots)
        case Fill():
            return [(command.target, command.count * command.width)], replace(command, target=Reference(0))
        case Copy():
            places = [(command.source, command.bytes), (command.target, command.bytes)]
            return places, Copy(Reference(0), Reference(1), command.bytes)


def guarded_model(program, at_end):
    model = Model(program)
    model._instance = Instance(program, GuardedDevice(at_end))
    return model


def in_child(function):
    """Call it in a forked process, so that a signal fails one test and the others still run."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # The child needs none of the parent's threads.
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE_SECONDS)
            function()
        except BaseException:
            os.write(writer, traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        failure = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert not code, f"the run ended with {signal.Signals(-code).name}"
    assert not failure, failure
