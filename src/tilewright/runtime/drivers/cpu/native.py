"""The native half of the CPU driver: the thread pool, and the fill and copy kernels.

The thread that submits leads. For each command it gives every thread a lane, which holds a contiguous
range of units (a unit is one workgroup, unless there are too many to count in a lane). A thread claims
from the front of its own lane, then from the back of the others. The command is over when no unit
remains unreported, whichever threads did them, so nobody waits for a worker that is asleep.

A worker may be stopped anywhere and come back many commands later. That is safe because it reads
nothing of a command before it has claimed units, and the command cannot end until it reports them.

The pool serves one command at a time. A leader that finds it busy does that command alone.
"""

from enum import IntEnum

from tilewright.runtime.drivers.cpu.builder import Builder, Operand, Word
from tilewright.runtime.drivers.cpu.host_code import TRANSFER_BYTES, Job

MAX_THREADS = 1024
UNIT_BITS = 26
MAX_UNITS = (1 << UNIT_BITS) - 1
NEIGHBOURS = 16
"""If every worker looked at every lane, a command would move the square of their number in cache lines."""
IDLE_NANOSECONDS = 1_000_000
SPINS_BETWEEN_YIELDS = 2048


class Pool(IntEnum):
    """Word offsets. What different threads write lies 128 bytes apart."""

    BUSY = 0
    EPOCH = 16
    JOB = 17
    SCRATCH = 18
    SCRATCH_STRIDE = 19
    STATUS = 20
    UNREPORTED = 32
    LANES = 48


class Lane(IntEnum):
    """Word offsets. `RANGE` packs, from the low end: first unit, end unit, threads of the command."""

    RANGE = 0
    EPOCH = 1
    ASLEEP = 16
    POOL = 17
    MUTEX = 32
    CONDITION = 48
    WORDS = 64


def add_functions(code: Builder) -> None:
    code.function("tw_now", 0, _now)
    code.function("tw_run", 5, _run)
    code.function("tw_work", 3, _work)
    code.function("tw_worker", 1, _worker)
    code.function("tw_share", 6, _share)
    code.function("tw_fill", 5, _fill)
    code.function("tw_copy", 5, _copy)


def _lane(pool: Word, thread: Operand) -> Word:
    return pool.at(thread * Lane.WORDS + Pool.LANES)


def _now(code: Builder) -> None:
    moment = code.stack(2)
    if code.system.clock is None:
        code.call("QueryPerformanceCounter", moment)
        code.call("QueryPerformanceFrequency", moment.at(1))
        ticks, rate = moment[0], moment[1]
        moment[0], moment[1] = ticks // rate, ticks % rate * 1_000_000_000 // rate
    else:
        code.call("clock_gettime", code.system.clock, moment)
    code.give(moment[0] * 1_000_000_000 + moment[1])


def _run(code: Builder) -> None:
    """Run the workgroups of a range of units in ascending order."""
    job, scratch, status, first, end = code.arguments
    kernel, grain, bindings = job[Job.KERNEL], job[Job.WORKGROUPS_PER_UNIT], job.at(Job.OPERANDS)
    dims = job[Job.DIMS]
    with code.loop(first * grain, code.minimum(end * grain, job[Job.WORKGROUPS])) as workgroup:
        code.call(kernel, bindings, dims, workgroup, scratch, status)
    code.give()


def _work(code: Builder) -> None:
    """Empty this thread's lane, then its neighbours'. The leader tries all.

    `started` holds the epoch of its scratch.
    """
    pool, thread, started = code.arguments
    threads = _lane(pool, thread).at(Lane.RANGE).load("monotonic") >> 2 * UNIT_BITS
    with code.loop(0, code.select(thread, code.minimum(threads, NEIGHBOURS), threads)) as distance:
        lane = _lane(pool, (thread + distance) % threads).at(Lane.RANGE)
        # An owner takes little, which leaves the rest to be stolen; a thief takes a fair share.
        parts = code.select(distance, code.minimum(threads, 4), 16)
        done = code.variable(0)
        with code.forever():
            packed = lane.load("monotonic")
            first, end = packed & MAX_UNITS, (packed >> UNIT_BITS) & MAX_UNITS
            # The lane may by now belong to a later command, which has no scratch for this thread.
            code.leave_if((first >= end) | (thread >= packed >> 2 * UNIT_BITS))
            count = (end - first + parts - 1) // parts
            rest = code.select(distance, packed - (count << UNIT_BITS), packed + count)
            with code.when(lane.replace(packed, rest)):
                scratch = pool[Pool.SCRATCH] + thread * pool[Pool.SCRATCH_STRIDE]
                with code.when(started[0].differs(pool[Pool.EPOCH])):
                    started[0], scratch[0] = pool[Pool.EPOCH], 0
                start = code.select(distance, end - count, first)
                code.call("tw_run", pool[Pool.JOB], scratch, pool[Pool.STATUS], start, start + count)
                done[0] += count
        with code.when(done[0]):
            pool.at(Pool.UNREPORTED).subtract(done[0], "release")
        code.leave_if(pool.at(Pool.UNREPORTED).load("monotonic").equals(0))
    code.give()


def _spin(code: Builder, address: Word, value: Operand, until_equal: bool) -> Word:
    """Watch a word for some tens of microseconds, then offer the core to others. True if it came."""
    came = code.variable(0)
    with code.loop(0, SPINS_BETWEEN_YIELDS):
        came[0] = address.load("acquire").equals(value).equals(int(until_equal))
        code.leave_if(came[0])
        code.pause()
    with code.when(came[0].equals(0)):
        code.call(code.system.yield_core)
    return came[0]


def _worker(code: Builder) -> None:
    code.enter_from_system()
    (lane,) = code.arguments
    pool, epoch = lane[Lane.POOL], lane.at(Lane.EPOCH)
    thread = (lane - _lane(pool, 0)) // (Lane.WORDS * 8)
    seen, started = code.variable(0), code.variable(0)
    with code.forever():
        idle_since = code.variable(0)
        with code.forever():
            code.leave_if(_spin(code, epoch, seen[0], until_equal=False))
            now = code.call("tw_now")
            same_command = pool.at(Pool.EPOCH).load("monotonic").equals(seen[0])
            with code.when(idle_since[0].equals(0) | (same_command & pool.at(Pool.BUSY).load("monotonic"))):
                idle_since[0] = now
            with code.when(now - idle_since[0] >= IDLE_NANOSECONDS):
                _sleep(code, lane, seen[0])
        seen[0] = epoch.load("acquire")
        code.leave_if(seen[0] < 0)  # An exported model ends its workers so.
        code.call("tw_work", pool, thread, started)
    code.give()


def _sleep(code: Builder, lane: Word, seen: Word) -> None:
    """Either this sees the leader's new epoch, or the leader sees `ASLEEP`."""
    code.call(code.system.lock, lane.at(Lane.MUTEX))
    with code.forever():
        lane.at(Lane.ASLEEP).store(1, "seq_cst")
        code.leave_if(lane.at(Lane.EPOCH).load("seq_cst").differs(seen))
        code.call(code.system.wait, lane.at(Lane.CONDITION), lane.at(Lane.MUTEX), *code.system.wait_options)
    lane.at(Lane.ASLEEP).store(0, "monotonic")
    code.call(code.system.unlock, lane.at(Lane.MUTEX))


def _wake(code: Builder, lane: Word) -> None:
    with code.when(lane.at(Lane.ASLEEP).load("monotonic")):
        code.call(code.system.lock, lane.at(Lane.MUTEX))
        lane.at(Lane.ASLEEP).store(0, "monotonic")
        code.call(code.system.unlock, lane.at(Lane.MUTEX))
        code.call(code.system.wake, lane.at(Lane.CONDITION))


def _share(code: Builder) -> None:
    """Run a command on several threads. False if the pool is busy and nothing was done."""
    pool, threads, job, scratch, stride, status = code.arguments
    with code.when(pool.at(Pool.BUSY).replace(0, 1).equals(0)):
        code.give(0)
    epoch, units = pool[Pool.EPOCH] + 1, job[Job.UNITS]
    pool.at(Pool.EPOCH).store(epoch, "monotonic")
    pool[Pool.JOB], pool[Pool.STATUS] = job, status
    pool[Pool.SCRATCH], pool[Pool.SCRATCH_STRIDE] = scratch, stride
    pool.at(Pool.UNREPORTED).store(units, "monotonic")
    with code.loop(0, threads) as thread:
        first, end = ((units * edge + threads - 1) // threads for edge in (thread, thread + 1))
        packed = first | (end << UNIT_BITS) | (threads << 2 * UNIT_BITS)
        _lane(pool, thread).at(Lane.RANGE).store(packed, "release")
        _lane(pool, thread).at(Lane.EPOCH).store(epoch, "release")
    code.fence()
    with code.loop(1, threads) as thread:
        _wake(code, _lane(pool, thread))
    code.call("tw_work", pool, 0, code.variable(0))
    with code.forever():
        code.leave_if(_spin(code, pool.at(Pool.UNREPORTED), 0, until_equal=True))
    pool.at(Pool.BUSY).store(0, "release")
    code.give(1)


def _fill(code: Builder) -> None:
    """Bindings: the target. Dims: the bytes to write, and the pattern repeated to eight bytes."""
    bindings, dims, workgroup, _, _ = code.arguments
    start, pattern = workgroup * TRANSFER_BYTES, dims[1]
    target, size = bindings[0] + start, code.minimum(dims[0] - start, TRANSFER_BYTES)
    with code.loop(0, size // 64) as line:
        (target + line * 64).store_repeated(pattern, 8)
    tail = code.stack(8)
    tail.store_repeated(pattern, 8)
    code.call("memcpy", target + (size & -64), tail, size & 63)
    code.give()


def _copy(code: Builder) -> None:
    """Bindings: the source and the target. Dims: the bytes to copy."""
    bindings, dims, workgroup, _, _ = code.arguments
    start = workgroup * TRANSFER_BYTES
    size = code.minimum(dims[0] - start, TRANSFER_BYTES)
    code.call("memcpy", bindings[1] + start, bindings[0] + start, size)
    code.give()
