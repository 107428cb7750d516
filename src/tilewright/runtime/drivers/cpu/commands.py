"""Encode commands as the words that the native code replays."""

from array import array
from collections.abc import Sequence

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cpu.linker import Library
from tilewright.runtime.drivers.cpu.native import MAX_UNITS, TRANSFER_BYTES, Encoded
from tilewright.runtime.drivers.cpu.pool import POOL
from tilewright.runtime.hal import CommandBuffer, Sizes, Span
from tilewright.runtime.program import Barrier, Command, Copy, Dispatch, Fill, Reference

SCRATCH_SPACING = 128
"""Two cache lines, which some cores fetch as a pair."""


class CpuCommandBuffer(CommandBuffer):
    """Each command ends before the next starts, so a barrier needs no code."""

    def __init__(self, library: Library, commands: Sequence[Command], sizes: Sizes) -> None:
        self.library, self.commands, self._sizes = library, commands, sizes
        self.encoded = [command for command in commands if not isinstance(command, Barrier)]
        self.slots = self._most_bindings = 0
        self.scratch_stride = SCRATCH_SPACING
        body = [word for command in self.encoded for word in self._encode(command)]
        try:
            self._words = array("q", [len(self.encoded), self._most_bindings, self.scratch_stride, *body])
        except OverflowError:
            raise Error("a size does not fit in 64 bits: use smaller inputs") from None
        self.address = self._words.buffer_info()[0]

    def spans(self, times: Sequence[int]) -> list[Span]:
        """A span for each command, from the clock before the first encoded command and after each."""
        spans, done = [], 0
        for command in self.commands:
            start = times[done]
            done += not isinstance(command, Barrier)
            spans.append(Span(start - times[0], times[done] - times[0]))
        return spans

    def _encode(self, command: Dispatch | Fill | Copy) -> list[int]:
        sizes = self._sizes
        match command:
            case Dispatch():
                scratch = sizes[command.scratch_bytes]
                self.scratch_stride = max(self.scratch_stride, scratch + -scratch % SCRATCH_SPACING)
                kernel, dims = self.library.addresses[command.kernel], [sizes[dim] for dim in command.dims]
                return self._call(kernel, sizes[command.workgroups], command.bindings, dims)
            case Fill():
                element = (command.pattern % (1 << 8 * command.width)).to_bytes(command.width, "little")
                pattern = int.from_bytes(element * (8 // command.width), "little", signed=True)
                nbytes = sizes[command.count] * command.width
                return self._transfer("tw_fill", [command.target], nbytes, pattern)
            case Copy():
                return self._transfer("tw_copy", [command.source, command.target], sizes[command.bytes])

    def _transfer(self, kernel: str, bindings: Sequence[Reference], nbytes: int, *dims: int) -> list[int]:
        return self._call(POOL.addresses[kernel], -(-nbytes // TRANSFER_BYTES), bindings, [nbytes, *dims])

    def _call(
        self, kernel: int, workgroups: int, bindings: Sequence[Reference], dims: list[int]
    ) -> list[int]:
        grain = max(1, -(-workgroups // MAX_UNITS))
        length = Encoded.BINDINGS + 2 * len(bindings) + len(dims)
        words = [length, kernel, workgroups, -(-workgroups // grain), grain, len(bindings)]
        for binding in bindings:
            words += binding.slot, self._sizes[binding.offset]
            self.slots = max(self.slots, binding.slot + 1)
        self._most_bindings = max(self._most_bindings, len(bindings))
        return words + dims
