"""The process's one thread pool. Its workers are native threads that never touch Python.

They are never joined, so neither their code nor their memory is ever freed, and exit waits for nothing.
"""

import ctypes
import os
import threading

import llvmlite.binding as llvm

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu import interpreter, native
from tilewright.runtime.drivers.cpu.linker import Library, host_machine
from tilewright.runtime.drivers.cpu.native import Lane, Pool

_Address = ctypes.c_void_p
_Advance = ctypes.CFUNCTYPE(ctypes.c_int64, *[_Address] * 5)
"""Every argument is a word, and ctypes converts a number to an address sooner than to an integer."""
_libc = ctypes.CDLL(None)
_libc.calloc.restype = _Address


class ThreadPool:
    def __init__(self) -> None:
        self.addresses: dict[str, int] = {}
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._state = 0

    def compile(self) -> None:
        """Make `addresses` and `advance` ready."""
        with self._lock:
            if not self.addresses:
                module = llvm.parse_assembly(str(interpreter.build_module(llvm.get_process_triple())))
                library = Library([host_machine().emit_object(module)], interpreter.ENTRY_POINTS)
                library.keep_forever()
                self.advance = _Advance(library.addresses["tw_advance"])
                self.addresses = library.addresses

    def state(self, threads: int) -> int:
        """The address of the pool's native state, once it has that many threads, the caller included."""
        if self._threads < threads:
            with self._lock:
                if not self._state:
                    block = _libc.calloc(Pool.LANES + Lane.WORDS * (native.MAX_THREADS + 1), 8)
                    self._state, self._threads = block + -block % 128, 1
                while self._threads < threads:
                    self._start_worker()
        return self._state

    def _start_worker(self) -> None:
        lane = self._state + 8 * (Pool.LANES + Lane.WORDS * self._threads)
        ctypes.c_int64.from_address(lane + 8 * Lane.POOL).value = self._state
        _libc.pthread_mutex_init(_Address(lane + 8 * Lane.MUTEX), None)
        _libc.pthread_cond_init(_Address(lane + 8 * Lane.CONDITION), None)
        # Counted first: if an interrupt falls between the two, a lane with no worker is only stolen from.
        self._threads += 1
        worker = _Address(self.addresses["tw_worker"])
        if failure := _libc.pthread_create(ctypes.byref(_Address()), None, worker, _Address(lane)):
            self._threads -= 1
            raise Error(f"cannot start thread {self._threads + 1} ({os.strerror(failure)}): ask for fewer")


POOL = ThreadPool()
