"""Make `fork` wait until no other thread holds a lock that the child would need.

The child has only the thread that forked, so such a lock would stay held for ever. Python's lock on a module
that is being imported is one of them, and the compiler is imported by the first compile.
"""

import _imp

# These two take locks of their own before a fork, which an import may need. Hooks run latest first, so
# theirs must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType

from tilewright.system import HOST

IMPORT_WAIT_SECONDS = 60.0
"""An import that takes longer may be waiting for the thread that forks."""
_RETRY_SECONDS = 0.005

_locks: list["threading.RLock"] = []
_forking = threading.local()


def free_at_fork(lock: "threading.RLock") -> "threading.RLock":
    """Registers a lock that lives as long as the process."""
    _locks.append(lock)
    return lock


def _imports_for_us(frame: FrameType | None) -> bool:
    is_importing = is_ours = False
    while frame:
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        is_ours |= str(frame.f_globals.get("__name__")).partition(".")[0] == "tilewright"
        frame = frame.f_back
    return is_importing and is_ours


def _others_import() -> bool:
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return any(map(_imports_for_us, stacks.values()))


def _take_locks() -> None:
    """All or none, since whoever holds one may be waiting for another."""
    deadline = time.monotonic() + IMPORT_WAIT_SECONDS
    while True:
        with ExitStack() as held:
            _imp.acquire_lock()  # No import starts without it.
            held.callback(_imp.release_lock)
            if time.monotonic() > deadline or not _others_import():
                for lock in _locks:
                    if not lock.acquire(timeout=10 * _RETRY_SECONDS):
                        break
                    held.callback(lock.release)
                else:
                    _forking.held = held.pop_all()
                    return
        time.sleep(_RETRY_SECONDS)


def _release_locks() -> None:
    """There are none if Ctrl-C ended the wait."""
    vars(_forking).pop("held", ExitStack()).close()


HOST.at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks)
