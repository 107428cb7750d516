"""The process's one thread pool. Its workers are native threads that never touch Python.

They are never joined, so neither their code nor their memory is ever freed, and exit waits for nothing.
"""

import ctypes
import threading

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu import interpreter, native
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.drivers.cpu.native import Lane, Pool
from tilewright.runtime.drivers.cpu.processor import host_machine, host_triple
from tilewright.system import HOST

_Address = ctypes.c_void_p
_Advance = ctypes.CFUNCTYPE(ctypes.c_int64, *[_Address] * 5)
"""Every argument is a word, and ctypes converts a number to an address sooner than to an integer."""


class ThreadPool:
    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        self._forget_workers()
        HOST.at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._state = 0

    def compile(self) -> None:
        """Make `addresses` and `advance` ready."""
        with self._lock:
            if not self.addresses:
                module = llvm.parse_assembly(interpreter.build_module(host_triple(), HOST.native_calls))
                library = Library([host_machine().emit_object(module)], interpreter.ENTRY_POINTS)
                library.keep_forever()
                self.advance = _Advance(library.addresses["tw_advance"])
                self.addresses = library.addresses

    def state(self, threads: int) -> int:
        """The address of the pool's native state, once it has that many threads, the caller included."""
        if self._threads < threads:
            with self._lock:
                if not self._state:
                    block = HOST.lasting_memory(8 * (Pool.LANES + Lane.WORDS * (native.MAX_THREADS + 1)))
                    self._state, self._threads = block + -block % 128, 1
                while self._threads < threads:
                    self._start_worker()
        return self._state

    def _start_worker(self) -> None:
        lane = self._state + 8 * (Pool.LANES + Lane.WORDS * self._threads)
        ctypes.c_int64.from_address(lane + 8 * Lane.POOL).value = self._state
        # Counted first: if an interrupt falls between the two, a lane with no worker is only stolen from.
        self._threads += 1
        try:
            HOST.start_thread(
                self.addresses["tw_worker"], lane, lane + 8 * Lane.MUTEX, lane + 8 * Lane.CONDITION
            )
        except OSError as failure:
            self._threads -= 1
            raise Error(
                f"cannot start thread {self._threads + 1} ({failure.strerror}): ask for fewer"
            ) from None


POOL = ThreadPool()
