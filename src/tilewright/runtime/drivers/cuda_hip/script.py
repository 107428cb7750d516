"""Commands as operations on words. One script serves all sizes at which the same commands have work."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.formulas import formulas
from tilewright.base.symbolic import Dim
from tilewright.runtime.drivers.cuda_hip.executable import GpuExecutable
from tilewright.runtime.drivers.cuda_hip.operations import Launch, Memcpy, Memset, Operation
from tilewright.runtime.program import Barrier, Command, Copy, Dispatch, Fill, Reference

BLOCKS_SLOT, NO_SLOT = -2, -1
"""The binding table is followed by the address of the dispatches' blocks, and by 0."""


class Grid(NamedTuple):
    """At least so many workgroups: a number that seldom changes with theirs."""

    workgroups: Dim


class Word(NamedTuple):
    """An address of the table, plus a size."""

    size: Dim | Grid
    slot: int = NO_SLOT


@lru_cache(1024)
def roomy(workgroups: int) -> int:
    """A power of two up to 256, and for large grids at most a quarter more."""
    bits = (workgroups - 1).bit_length()
    return workgroups + -workgroups % (1 << max(bits - 3, min(bits, 8)))


class Script(ABC):
    """A command is None where it has no work. The words that operations hold come before the others."""

    def __init__(self, executable: GpuExecutable, commands: Sequence[Command | None]) -> None:
        self.executable = executable
        self.dispatches: dict[int, Dispatch] = {}
        """By where their blocks start, with the status."""
        self._words: list[Word] = []
        self._word_numbers: dict[Word, int] = {}
        self._blocks: list[Word] = []
        self._limits: dict[tuple[Dim, int], tuple[str, str]] = {}
        self.by_command = [self._operations(command) for command in commands]
        stages: list[list[Operation]] = [[]]
        for command, operations in zip(commands, self.by_command, strict=True):
            if isinstance(command, Barrier):
                stages.append([])
            stages[-1] += operations
        self.stages = [stage for stage in stages if stage]
        """The operations between one barrier and the next."""
        self.held_words = len(self._words)
        self.block_words = np.array([self._word(each) for each in self._blocks], np.intp)
        self.slots = np.array([word.slot for word in self._words], np.intp)
        self.slot_count = int(self.slots.max(initial=-1)) + 1
        self._prepare_sizes()
        self.idle: dict[bool, list[Any]] = {False: [], True: []}
        """Replays, by whether they are timed. There is one for each submission that was in flight at once."""

    def offsets(self, symbols: Mapping[str, int]) -> Array:
        """What each word adds to its slot's address."""
        values = self._formulas(symbols)
        for number, limit, before, after in self._checks:
            if values[number] > limit:
                raise Error(f"{before}{values[number]:,}{after}")
        most = self.executable.context.gpu.most_workgroups
        values += [min(roomy(values[number]), most) for number in self._grids]
        sizes = self._constants.copy()
        try:
            sizes[: len(values)] = values
        except OverflowError:
            raise Error(f"a size of {max(values):,} does not fit 64 bits: use smaller inputs") from None
        return sizes.take(self._size_numbers)

    def _prepare_sizes(self) -> None:
        """In order: those that vary, their grids, and the constant ones."""
        sizes = dict.fromkeys(word.size for word in self._words)
        grids = [each for each in sizes if isinstance(each, Grid)]
        varying = dict.fromkeys(size for size, _ in self._limits)
        varying |= {each: None for each in sizes if not isinstance(each, int | Grid)}
        constants = [each for each in sizes if isinstance(each, int) and each not in varying]
        numbers = {size: number for number, size in enumerate([*varying, *grids, *constants])}
        self._formulas, self._grids = formulas(varying), [numbers[each.workgroups] for each in grids]
        self._checks = [(numbers[size], limit, *text) for (size, limit), text in self._limits.items()]
        self._constants = np.array([0] * (len(varying) + len(grids)) + constants, np.int64)
        self._size_numbers = np.array([numbers[word.size] for word in self._words], np.intp)

    def _word(self, word: Word) -> int:
        if word not in self._word_numbers:
            self._word_numbers[word] = len(self._words)
            self._words.append(word)
        return self._word_numbers[word]

    def _size(self, size: Dim | Grid) -> int:
        return self._word(Word(size))

    def _place(self, reference: Reference, further: int = 0) -> int:
        return self._word(Word(reference.offset + further, reference.slot))

    def _limit(self, size: Dim, limit: int, before: str, after: str) -> None:
        if not isinstance(size, int) or size > limit:
            self._limits.setdefault((size, limit), (before, after))

    def _operations(self, command: Command | None) -> list[Operation]:
        match command:
            case Dispatch():
                return [self._launch(command)]
            case Fill():
                return self._memsets(command)
            case Copy(source, target, nbytes):
                return [Memcpy(self._place(source), self._place(target), self._size(nbytes))]
        return []

    def _memsets(self, fill: Fill) -> list[Operation]:
        target, (high, low) = self._place(fill.target), divmod(fill.pattern % 256**fill.width, 2**32)
        if fill.width < 8:
            return [Memset(target, self._size(fill.count), low, fill.width)]
        if high == low:
            return [Memset(target, self._size(2 * fill.count), low, 4)]
        return self._uneven_fill(fill, low, high)

    def _launch(self, dispatch: Dispatch) -> Launch:
        gpu, function = self.executable.context.gpu, self.executable.functions[dispatch.kernel]
        recompile = f"compile with --target {gpu.family}:{gpu.architecture}, without another GPU's tuning"
        for what, needed, limit, advice in (
            ("bytes of shared memory", dispatch.scratch_bytes, function.most_shared_bytes, recompile),
            ("threads in a block", dispatch.threads, function.most_threads, recompile),
            ("blocks", dispatch.workgroups, gpu.most_workgroups, "use smaller inputs"),
        ):
            excess = f" {what}, but the device {gpu.name!r} allows it {limit:,}: {advice}"
            self._limit(needed, limit, f"kernel {dispatch.kernel!r} needs ", excess)
        arguments = [*(Word(each.offset, each.slot) for each in dispatch.bindings), *map(Word, dispatch.dims)]
        grid: Dim | Grid = dispatch.workgroups
        block = Word(8 * len(self._blocks), BLOCKS_SLOT)
        self.dispatches[len(self._blocks)] = dispatch
        self._blocks.append(Word(0))
        if function.reads_block:
            self._blocks += [Word(grid), *arguments]
            arguments = [Word(0)] * len(arguments)
            grid = grid if isinstance(grid, int) else Grid(dispatch.workgroups)
        return Launch(
            function,
            dispatch.threads,
            tuple(map(self._word, [*arguments, block])),
            self._size(grid),
            self._size(dispatch.scratch_bytes),
            self._maps_of(dispatch),
        )

    @abstractmethod
    def _uneven_fill(self, fill: Fill, low: int, high: int) -> list[Operation]:
        """Of 8-byte values whose halves differ. Drivers fill with at most 32 bits."""

    def _maps_of(self, dispatch: Dispatch) -> tuple[int, ...]:
        return ()
