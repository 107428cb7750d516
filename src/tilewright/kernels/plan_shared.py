"""Give each shared array of a kernel its place, and the kernel its size of shared memory."""

from collections import defaultdict
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilewright.ir.dialects import tile

ALIGNMENT = 128
SWIZZLE_ALIGNMENT = 1024
"""Hardware swizzles repeat after this many bytes. Arrays of a multiple come first, which aligns them."""


def _bytes(array: tile.SharedOp) -> int:
    dtype, count = tile.elements_of(array.results[0].type)
    return -(-count * dtype.size // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class PlanShared(ModulePass):
    name = "tile-plan-shared"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in tile.kernels_of(op):
            ends: dict[int, int] = defaultdict(int)
            arrays = [array for array in kernel.walk() if isinstance(array, tile.SharedOp)]
            for array in sorted(arrays, key=lambda array: _bytes(array) % SWIZZLE_ALIGNMENT != 0):
                array.record = replace(array.record, offset=ends[array.record.phase])
                ends[array.record.phase] += _bytes(array)
            if ends:
                kernel.record = replace(kernel.record, scratch_bytes=max(ends.values()))
