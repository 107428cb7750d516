"""The shared memory of a batch, with a record of who touched it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.simulator.lanes import LaneFault, Mask, both, narrowed, spread
from tilewright.simulator.shared_patterns import Pattern, Patterns

# In the record, 1 to 1024 are threads 0 to 1023.
NOBODY = 0
UNWRITTEN = -1
IN_FLIGHT = -2
SEVERAL = 2000


class Copy(NamedTuple):
    """A cp.async that some of its threads have not waited for."""

    pattern: Pattern
    group: Array
    lanes: Array


def who(code: int) -> str:
    return "several threads" if code == SEVERAL else f"thread {code - 1}"


class SharedMemory(ABC):
    """The contents, as (words, blocks). A subclass keeps the record that finds races."""

    def __init__(self, patterns: Patterns, words: Array) -> None:
        self.patterns, self.words = patterns, words
        self.blocks: int = words.shape[1]
        self.copies: list[Copy] = []
        self.committed = np.zeros((1, 1), np.int64)

    def load(self, pattern: Pattern, dtype: np.dtype[Any], by_warp: bool = False) -> Array:
        """(elements, threads, blocks). With `by_warp` the data goes to other lanes than those that ask."""
        self._note_read(pattern, by_warp)
        if pattern.uniform:
            words = self.words.take(pattern.words[..., 0], axis=0)
        else:
            words = self.words[pattern.words, np.arange(self.blocks)]
        size = dtype.itemsize
        if size == 4:
            return words
        if size == 8:
            pairs: Array = words[::2] | words[1::2].astype(np.uint64) << 32
            return pairs
        offsets = np.arange(0, pattern.size, size)
        shifts = (pattern.address + offsets[:, None, None]) % 4 * 8
        return (words[offsets // 4] >> shifts.astype(np.uint32)).astype(dtype)

    def store(self, pattern: Pattern, values: Sequence[Array]) -> None:
        """Threads may store to one address in one instruction only if they store the same value."""
        collided = self._note_write(pattern)
        if values[0].itemsize == 8:
            values = [half.astype(np.uint32) for value in values for half in (value, value >> 32)]
        size = values[0].itemsize
        memory = self.words.view(values[0].dtype).reshape(len(self.words), self.blocks, -1)
        for position, value in enumerate(values):
            word, byte = np.divmod(pattern.offsets + position * size, 4)
            value = spread(value, (self.patterns.threads, self.blocks))
            index = word, slice(None) if pattern.uniform else pattern.blocks, byte // size
            if not pattern.uniform:
                value = value[pattern.active]
            elif not pattern.complete:
                value = value[pattern.threads]
            memory[index] = value
            if collided and (lost := memory[index] != value).any():
                self._fault(pattern, lost.reshape(1, len(lost), -1), "race: another thread writes {} at once")

    def start_copy(self, pattern: Pattern, values: Sequence[Array]) -> None:
        """The data lands at once, but touching it is a fault until its thread has waited."""
        self.store(pattern, values)
        self._note_departure(pattern)
        self.copies.append(Copy(pattern, self.committed, pattern.active))

    def commit(self, mask: Mask) -> None:
        self.committed = self.committed + (1 if mask is None else mask)

    def wait(self, mask: Mask, groups_left: int) -> None:
        copies, self.copies = self.copies, []
        for copy in copies:
            done = both(mask, copy.group < self.committed - groups_left)
            if done.all() and copy.lanes is copy.pattern.active:
                self._note_arrival(copy.pattern)
                continue
            if (arrived := copy.lanes & done).any():
                self._note_arrival(self.patterns.find(copy.pattern.address, arrived, copy.pattern.size))
                copy = copy._replace(lanes=copy.lanes & ~done)
            if copy.lanes.any():
                self.copies.append(copy)

    @abstractmethod
    def _note_read(self, pattern: Pattern, by_warp: bool) -> None: ...

    @abstractmethod
    def _note_write(self, pattern: Pattern) -> bool:
        """Returns whether two threads write the same place."""

    @abstractmethod
    def _note_departure(self, pattern: Pattern) -> None:
        """Of a cp.async."""

    @abstractmethod
    def _note_arrival(self, pattern: Pattern) -> None: ...

    def _fault(self, pattern: Pattern, wrong: Array, message: str) -> NoReturn:
        part, lane, column = np.argwhere(wrong)[0]
        address = pattern.offsets[lane] + part * self.patterns.granule
        block = column if pattern.uniform else pattern.blocks[lane]
        raise LaneFault(message.format(f"shared address {address}"), int(pattern.threads[lane]), int(block))


class LockStepMemory(SharedMemory):
    """For blocks whose every barrier is for all their threads. It records who touched what since the last.

    The record has one column for all blocks for as long as they use the same addresses.
    """

    def __init__(self, patterns: Patterns, blocks: int) -> None:
        super().__init__(patterns, np.zeros((patterns.nbytes // 4 + 4, blocks), np.uint32))
        self.writer = np.full((patterns.nbytes // patterns.granule + 1, 1), UNWRITTEN, np.int16)
        self.reader = np.zeros_like(self.writer)

    def barrier(self, blocks: Array | None) -> None:
        """Orders what came before in these blocks, or in all."""
        if blocks is None:
            self.writer = narrowed(np.minimum(self.writer, NOBODY))
            self.reader = np.zeros(self.writer.shape, np.int16)
        else:
            self.writer = np.where(blocks, np.minimum(self.writer, NOBODY), self.writer)
            self.reader = np.where(blocks, NOBODY, self.reader)

    def _cells(self, pattern: Pattern) -> Any:
        if not pattern.uniform and self.writer.shape[1] == 1:
            self.writer = self.writer.repeat(self.blocks, axis=1)
            self.reader = self.reader.repeat(self.blocks, axis=1)
        return pattern.cells

    def _note_departure(self, pattern: Pattern) -> None:
        self.writer[pattern.cells] = IN_FLIGHT

    def _note_arrival(self, pattern: Pattern) -> None:
        cells = self._cells(pattern)
        self.writer[cells] = pattern.ids

    def _note_read(self, pattern: Pattern, by_warp: bool) -> None:
        cells = self._cells(pattern)
        writer = self.writer[cells]
        if np.count_nonzero(writer):
            wrong = writer != NOBODY if by_warp else (writer != NOBODY) & (writer != pattern.ids)
            self._check_writer(pattern, "reads", writer, wrong)
        if by_warp:
            self.reader[cells] = SEVERAL
            return
        earlier = self.reader[cells]
        self.reader[cells] = pattern.ids
        others = (self.reader[cells] != pattern.ids) | ((earlier != NOBODY) & (earlier != pattern.ids))
        self._mark_several(self.reader, pattern, others)

    def _note_write(self, pattern: Pattern) -> bool:
        cells = self._cells(pattern)
        writer, reader = self.writer[cells], self.reader[cells]
        wrong = (writer != NOBODY) & (writer != UNWRITTEN) & (writer != pattern.ids)
        self._check_writer(pattern, "writes", writer, wrong)
        if (wrong := (reader != NOBODY) & (reader != pattern.ids)).any():
            message = f"race: writes {{}}, which {who(reader[wrong][0])} read with no barrier between"
            self._fault(pattern, wrong, message)
        self.writer[cells] = pattern.ids
        return self._mark_several(self.writer, pattern, self.writer[cells] != pattern.ids)

    def _mark_several(self, record: Array, pattern: Pattern, where: Array) -> bool:
        if not np.count_nonzero(where):
            return False
        if isinstance(pattern.cells, tuple):
            granules, blocks = pattern.cells
            record[granules[where], np.broadcast_to(blocks, where.shape)[where]] = SEVERAL
        elif where.shape[2] == 1:
            record[pattern.cells[where[..., 0]]] = SEVERAL
        else:
            part, lane, block = np.nonzero(where)
            record[pattern.cells[part, lane], block] = SEVERAL
        return True

    def _check_writer(self, pattern: Pattern, verb: str, writer: Array, wrong: Array) -> None:
        if np.count_nonzero(wrong):
            code = int(writer[wrong][0])
            if code == UNWRITTEN:
                message = f"{verb} uninitialised {{}}"
            elif code == IN_FLIGHT:
                message = f"{verb} {{}} before the wait for the cp.async that fills it"
            else:
                message = f"race: {verb} {{}}, which {who(code)} wrote with no barrier between"
            self._fault(pattern, wrong, message)
