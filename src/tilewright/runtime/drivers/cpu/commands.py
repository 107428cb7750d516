"""Encode commands as the words that the native code replays."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from tilewright.base.dtypes import Array
from tilewright.base.errors import Error
from tilewright.base.symbolic import Dim, ceil_div
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.drivers.cpu.native import MAX_UNITS, TRANSFER_BYTES, Encoded
from tilewright.runtime.drivers.cpu.pool import POOL
from tilewright.runtime.hal import CommandBuffer, Sizes, Span
from tilewright.runtime.program import Barrier, Command, Copy, Dispatch, Fill, Reference

SCRATCH_SPACING = 128
"""Two cache lines, which some cores fetch as a pair."""


class CpuCommandBuffer(CommandBuffer):
    """Each command ends before the next starts, so a barrier needs no code."""

    def __init__(self, template: "Template", words: Array) -> None:
        self.library, self.commands, self.encoded = template.library, template.commands, template.encoded
        self.slots, self.scratch_stride = template.slots, int(words[2])
        self._words, self.address = words, words.ctypes.data

    def spans(self, times: Sequence[int]) -> list[Span]:
        """A span for each command, from the clock before the first encoded command and after each."""
        spans, done = [], 0
        for command in self.commands:
            start = times[done]
            done += not isinstance(command, Barrier)
            spans.append(Span(start - times[0], times[done] - times[0]))
        return spans


class Template:
    """Commands with holes for their sizes. Recording works out each distinct size once, and fills those."""

    def __init__(self, library: Library, commands: Sequence[Command]) -> None:
        self.library, self.commands = library, commands
        self.encoded = [command for command in commands if not isinstance(command, Barrier)]
        self.slots = self._most_bindings = 0
        self._scratch: set[Dim] = {1}
        bodies = list(map(self._encode, self.encoded))
        words = [len(bodies), self._most_bindings, 0, *chain.from_iterable(bodies)]
        self._workgroups = np.cumsum([3, *map(len, bodies)])[:-1] + Encoded.WORKGROUPS
        self._dims = list(dict.fromkeys(word for word in words if not isinstance(word, int)))
        numbers = {dim: number for number, dim in enumerate(self._dims)}
        holes = [(place, numbers[word]) for place, word in enumerate(words) if not isinstance(word, int)]
        self._holes, self._fillings = np.array(holes, np.intp).reshape(-1, 2).T
        self._words = _as_words([word if isinstance(word, int) else 0 for word in words])

    def __call__(self, sizes: Sizes) -> CpuCommandBuffer:
        words, scratch = self._words.copy(), max(map(sizes.__getitem__, self._scratch))
        words[self._holes] = _as_words([sizes[dim] for dim in self._dims])[self._fillings]
        words[2] = _as_words([scratch + -scratch % SCRATCH_SPACING])[0]
        workgroups = words[self._workgroups]
        grain = words[self._workgroups + 2] = np.maximum(-(-workgroups // MAX_UNITS), 1)
        words[self._workgroups + 1] = -(-workgroups // grain)
        return CpuCommandBuffer(self, words)

    def _encode(self, command: Dispatch | Fill | Copy) -> list[Dim]:
        match command:
            case Dispatch():
                self._scratch.add(command.scratch_bytes)
                kernel = self.library.addresses[command.kernel]
                return self._call(kernel, command.workgroups, command.bindings, command.dims)
            case Fill():
                element = (command.pattern % (1 << 8 * command.width)).to_bytes(command.width, "little")
                pattern = int.from_bytes(element * (8 // command.width), "little", signed=True)
                return self._transfer("tw_fill", [command.target], command.count * command.width, pattern)
            case Copy():
                return self._transfer("tw_copy", [command.source, command.target], command.bytes)

    def _transfer(self, kernel: str, bindings: Sequence[Reference], nbytes: Dim, *dims: int) -> list[Dim]:
        return self._call(POOL.addresses[kernel], ceil_div(nbytes, TRANSFER_BYTES), bindings, [nbytes, *dims])

    def _call(
        self, kernel: int, workgroups: Dim, bindings: Sequence[Reference], dims: Sequence[Dim]
    ) -> list[Dim]:
        words = [Encoded.BINDINGS + 2 * len(bindings) + len(dims), kernel, workgroups, 0, 0, len(bindings)]
        for binding in bindings:
            words += binding.slot, binding.offset
            self.slots = max(self.slots, binding.slot + 1)
        self._most_bindings = max(self._most_bindings, len(bindings))
        return [*words, *dims]


def _as_words(values: list[int]) -> Array:
    try:
        return np.array(values, np.int64)
    except OverflowError:
        raise Error("a size does not fit in 64 bits: use smaller inputs") from None
