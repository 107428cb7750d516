"""Shared memory in which each location has the stamps of its last write and of the reads since."""

from typing import NoReturn

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.lanes import LaneFault
from tilewright.simulator.roles.clocks import FENCED, NEVER, NOBODY, SEEN, Actors, Clocks
from tilewright.simulator.shared_memory import SharedMemory
from tilewright.simulator.shared_patterns import Pattern, Patterns

CHUNK = 16
"""The bytes that wgmma and TMA move, and swizzle, as one."""


def swizzled(chunks: Array) -> Array:
    """The 128-byte swizzle: bits 7 to 9 of an address flip its bits 4 to 6."""
    moved: Array = chunks ^ (chunks >> 3 & 7)
    return moved


class Record:
    """One block's contents and stamps. Reads have a table for each warpgroup."""

    def __init__(self, actors: Actors, nbytes: int, granule: int) -> None:
        self.actors, self.nbytes, self.granule = actors, nbytes, granule
        chunks = nbytes // CHUNK + 1
        cells = chunks * CHUNK // granule
        self.words = np.zeros((chunks * CHUNK // 4, 1), np.uint32)
        self.halves = self.words.view(np.uint16).reshape(chunks, -1)
        self.writer, self.written = np.zeros(cells, np.int16), np.zeros(cells, np.int32)
        self.reader = np.zeros((actors.groups, cells), np.int16)
        self.read = np.zeros((actors.groups, cells), np.int32)
        self.multiplied = np.zeros((actors.groups, chunks), np.int32)
        """The last group of wgmmas that read each chunk."""
        self.leaving = np.zeros(chunks, np.int32)
        """How many tensor stores read each chunk, and have not been waited for."""
        self.storer, self.stored = np.zeros(chunks, np.int16), np.zeros(chunks, np.int32)
        """The stamp of the last such wait."""

    def after_write(self, verb: str, actor: int) -> str:
        """Why a location cannot be touched, with `{}` for its address."""
        actors = self.actors
        if actor == NOBODY:
            return f"{verb} uninitialised {{}}"
        if actor == actors.copy:
            return f"{verb} {{}} before the wait for the cp.async that fills it"
        if actor == actors.storage:
            return f"{verb} {{}}, which holds an mbarrier"
        if actor >= actors.first_mbarrier:
            return (
                f"{verb} {{}} before the wait for the tensor copy that fills it: the wait on the mbarrier at "
                f"{actors.mbarrier_addresses[actor - actors.first_mbarrier]} is missing, is for the wrong "
                "phase, or ends early on a wrong byte count"
            )
        return f"race: {verb} {{}}, which {actors.name(actor)} wrote with no barrier between"

    def after_read(self, verb: str, actor: int) -> str:
        return f"race: {verb} {{}}, which {self.actors.name(actor)} read and has not released"

    def after_wgmma(self, verb: str, group: int) -> str:
        name = self.actors.name(self.actors.first_group + group)
        return f"race: {verb} {{}}, which a wgmma of {name} still reads, or has not released"

    def after_store(self, verb: str) -> str:
        return f"race: {verb} {{}}, but not after the wait for the tensor store that reads it"


class OrderedMemory(SharedMemory):
    """The block's memory as one warpgroup uses it."""

    def __init__(self, patterns: Patterns, record: Record, clocks: Clocks) -> None:
        super().__init__(patterns, record.words)
        self.record, self.clocks, self.actors = record, clocks, record.actors

    def read_operand(self, chunks: Array, group: int) -> Array:
        """The 16-bit elements of these chunks, for a wgmma in that group."""
        record = self.record
        self._check_bounds(chunks, 0, "wgmma reads")
        writer, written = (self._by_chunk(table).take(chunks, 0) for table in (record.writer, record.written))
        self._check_async("wgmma reads", chunks, 0, self.clocks.least(None), writer, written)
        if not writer.all():
            self._fault_at(chunks, writer == NOBODY, 0, record.after_write("wgmma reads", NOBODY))
        record.multiplied[self.clocks.group, chunks] = group
        return record.halves.take(chunks, 0)

    def write_box(self, lane: int, start: int, box: Array, actor: int, phases: int) -> None:
        """The data lands at once, but touching it is a fault until a wait sees that many phases end."""
        record, verb = self.record, "a tensor copy writes"
        chunks, span, clock = self._start_copy(verb, lane, start, box.nbytes)
        unordered = clock[SEEN].take(record.storer[span]) < record.stored[span]
        if (wrong := unordered | (record.leaving[span] > 0)).any():
            self._fault_at(chunks, wrong, lane, record.after_store(verb))
        for group, finished in enumerate(self._wgmmas_finished(clock)):
            if (wrong := record.multiplied[group, span] > finished).any():
                self._fault_at(chunks, wrong, lane, record.after_wgmma(verb, group))
            if (read := self._by_chunk(record.read[group])[span]).any():
                reader = self._by_chunk(record.reader[group])[span]
                if (wrong := clock[SEEN].take(reader) < read).any():
                    self._fault_at(chunks, wrong, lane, record.after_read(verb, reader[wrong][0]))
                reader[...] = read[...] = 0
        self._by_chunk(record.writer)[span], self._by_chunk(record.written)[span] = actor, phases
        record.halves[swizzled(chunks)] = box.reshape(len(chunks), -1)

    def read_box(self, lane: int, start: int, nbytes: int) -> tuple[Array, slice]:
        """The data leaves at once, but writing over it is a fault until `release_box` gets these chunks."""
        record, verb = self.record, "a tensor store reads"
        chunks, span, _ = self._start_copy(verb, lane, start, nbytes)
        if (wrong := self._by_chunk(record.writer)[span] == NOBODY).any():
            self._fault_at(chunks, wrong, lane, record.after_write(verb, NOBODY))
        record.leaving[span] += 1
        return record.halves[swizzled(chunks)], span

    def release_box(self, lane: int, span: slice) -> None:
        record = self.record
        record.leaving[span] -= 1
        record.storer[span], record.stored[span] = self.clocks.threads[lane] + 1, self.clocks.time

    def _start_copy(self, verb: str, lane: int, start: int, nbytes: int) -> tuple[Array, slice, Array]:
        """Checks it against earlier writes. Gives its chunks, also as a slice, and the thread's clock."""
        chunks = np.arange(start // CHUNK, (start + nbytes) // CHUNK)
        self._check_bounds(chunks, lane, verb)
        span = slice(chunks[0], chunks[-1] + 1)  # The swizzle keeps each chunk in its row.
        clock = self.clocks.least(np.array([lane])).copy()
        clock[SEEN, self.clocks.threads[lane] + 1] = NEVER
        writer, written = (self._by_chunk(table)[span] for table in (self.record.writer, self.record.written))
        self._check_async(verb, chunks, lane, clock, writer, written)
        return chunks, span, clock

    def reserve(self, pattern: Pattern) -> None:
        """For an mbarrier."""
        self._note_write(pattern)
        self.record.writer[pattern.cells], self.record.written[pattern.cells] = self.actors.storage, NEVER

    def vacate(self, pattern: Pattern) -> None:
        self.record.writer[pattern.cells] = self.record.written[pattern.cells] = NOBODY

    def _note_departure(self, pattern: Pattern) -> None:
        self.record.writer[pattern.cells], self.record.written[pattern.cells] = self.actors.copy, NEVER

    def _note_arrival(self, pattern: Pattern) -> None:
        self._stamp(self.record.writer, self.record.written, pattern.cells, self._ids(pattern))

    def _note_read(self, pattern: Pattern, by_warp: bool) -> None:
        record, cells, ids = self.record, pattern.cells, self._ids(pattern)
        if by_warp:
            ids = self.actors.warp_of[ids]
        writer = record.writer[cells]
        wrong = self._unordered(pattern, ids, writer, record.written[cells]) | (writer == NOBODY)
        if wrong.any():
            self._fault(pattern, wrong[..., None], record.after_write("reads", writer[wrong][0]))
        reader, read = record.reader[self.clocks.group], record.read[self.clocks.group]
        earlier = reader[cells]
        kept = self._unordered(pattern, ids, earlier, read[cells])
        self._stamp(reader, read, cells, ids, np.where(kept, earlier, ids))

    def _note_write(self, pattern: Pattern) -> bool:
        record, cells, ids = self.record, pattern.cells, self._ids(pattern)
        writer = record.writer[cells]
        if (wrong := self._unordered(pattern, ids, writer, record.written[cells])).any():
            self._fault(pattern, wrong[..., None], record.after_write("writes", writer[wrong][0]))
        reader = record.reader[:, cells]
        if (wrong := self._unordered(pattern, ids, reader, record.read[:, cells])).any():
            message = record.after_read("writes", reader[wrong][0])
            self._fault(pattern, wrong.max(axis=0)[..., None], message)
        chunks = pattern.offsets // CHUNK
        unordered = self._unordered(pattern, ids, record.storer[chunks], record.stored[chunks])
        if (wrong := unordered | (record.leaving[chunks] > 0)).any():
            self._fault(pattern, wrong[None, :, None], record.after_store("writes"))
        finished = self._wgmmas_finished(self.clocks.least(pattern.threads))
        if (wrong := record.multiplied[:, chunks] > finished[:, None]).any():
            group = int(wrong.any(axis=1).argmax())
            self._fault(pattern, wrong[group][None, :, None], record.after_wgmma("writes", group))
        return self._stamp(record.writer, record.written, cells, ids)

    def _ids(self, pattern: Pattern) -> Array:
        return pattern.ids[:, 0] + self.clocks.threads.start

    def _unordered(self, pattern: Pattern, ids: Array, actors: Array, times: Array) -> Array:
        wrong: Array = ~self.clocks.reached(pattern.threads, actors, times) & (actors != ids)
        return wrong

    def _stamp(self, actors: Array, times: Array, cells: Array, ids: Array, *others: Array) -> bool:
        """Threads that share a cell, or share it with `others`, go down as their warp or their warpgroup."""
        actors[cells], times[cells] = ids, self.clocks.time
        rivals = [rival for rival in (actors[cells], *others) if (rival != ids).any()]
        if rivals:
            warp_of = self.actors.warp_of
            warps = np.broadcast_to(warp_of[ids], cells.shape)
            for rival in rivals:
                shared = rival != ids
                actors[cells[shared]] = warps[shared]
            for rival in rivals:
                actors[cells[warp_of[rival] != warps]] = self.actors.first_group + self.clocks.group
        return bool(rivals)

    def _wgmmas_finished(self, clock: Array) -> Array:
        """For each warpgroup, the last group that all four warps are known to have waited for."""
        finished: Array = clock[SEEN, self.actors.first_wgmma : self.actors.copy].reshape(-1, 4).min(axis=1)
        return finished

    def _by_chunk(self, table: Array) -> Array:
        return table.reshape(len(self.record.halves), -1)

    def _check_bounds(self, chunks: Array, lane: int, verb: str) -> None:
        nbytes = self.record.nbytes
        if (wrong := chunks >= nbytes // CHUNK).any():
            self._fault_at(chunks, wrong, lane, f"{verb} out-of-bounds {{}}, in a block that has {nbytes}")

    def _check_async(
        self, verb: str, chunks: Array, lane: int, clock: Array, writer: Array, written: Array
    ) -> None:
        """Earlier writes must be ordered before the asynchronous proxy's access, and visible to it."""
        visible = clock[SEEN].copy()
        threads = slice(self.actors.first_wgmma)
        np.minimum(visible[threads], clock[FENCED, threads], out=visible[threads])
        if (wrong := visible.take(writer) < written).any():
            actor = writer[wrong][0]
            message = self.record.after_write(verb, actor)
            if clock[SEEN, actor] >= written[wrong][0]:
                message = (
                    f"{verb} {{}}, which {self.actors.name(actor)} wrote with no fence.proxy.async since"
                )
            self._fault_at(chunks, wrong, lane, message)

    def _fault_at(self, chunks: Array, wrong: Array, lane: int, message: str) -> NoReturn:
        address = chunks[np.argwhere(wrong)[0, 0]] * CHUNK
        raise LaneFault(message.format(f"shared address {address}"), lane, 0)
