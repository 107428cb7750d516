"""What the thread pool's machine code calls on each system. It can be generated on any of them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class NativeCalls:
    lock: str
    unlock: str
    wait: str
    """It takes a condition, a lock, and then `wait_options`."""
    wake: str
    yield_core: str
    seconds: str
    clock: int | None
    """For `clock_gettime`, or None for the performance counter of Windows."""
    wait_options: tuple[int, ...] = ()
    entry_convention: str = ""
    """LLVM's name for how the system calls in, where that differs from how kernels are called."""
    stack_to_touch: int = 0
    """Windows grows a stack only page by page, and kernels have no probes. So their callers grow it."""


LINUX = NativeCalls(
    lock="pthread_mutex_lock",
    unlock="pthread_mutex_unlock",
    wait="pthread_cond_wait",
    wake="pthread_cond_signal",
    yield_core="sched_yield",
    seconds="time",
    clock=1,  # CLOCK_MONOTONIC
)
MACOS = replace(LINUX, clock=8)  # CLOCK_UPTIME_RAW, since CLOCK_MONOTONIC counts whole microseconds there.
WINDOWS = NativeCalls(
    lock="AcquireSRWLockExclusive",
    unlock="ReleaseSRWLockExclusive",
    wait="SleepConditionVariableSRW",
    wake="WakeConditionVariable",
    yield_core="SwitchToThread",
    seconds="_time64",
    clock=None,
    wait_options=(0xFFFFFFFF, 0),  # No time limit, and the lock is exclusive.
    entry_convention="win64cc",
    stack_to_touch=256 << 10,
)
