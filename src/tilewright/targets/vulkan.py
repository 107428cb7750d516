"""Any Vulkan device, through WGSL."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tilewright.base.errors import Error
from tilewright.ir.dialects import tile
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget
from tilewright.targets.wgsl.emitter import emit

SHARED_BYTES = 30 << 10
"""Nearly every adapter has 32 KiB, of which exchanges between threads may take some."""

_WIDE_TYPES = {"f64": re.compile(rb"f64\b"), "i64": re.compile(rb"[iuf]64\b")}
"""What not every adapter has. An f64 is loaded and stored by way of an integer."""


@dataclass(frozen=True)
class VulkanTarget(GpuTarget):
    largest_head: ClassVar[int] = 64
    """The least tiles for a head of 128 take 42 KiB."""
    narrows_weights = False
    """WGSL loads nothing narrower than a word."""
    driver = "vulkan"

    def assemble(self, op: tile.KernelOp | tile.FunctionOp, unroll: bool, dump: Path | None = None) -> bytes:
        image = emit(self.checked(op)).encode()
        if dump:
            (dump / f"{op.record.name}.wgsl").write_bytes(image)
        return image

    def binary(self, images: tuple[bytes, ...], unroll: bool) -> Binary:
        needed = [type for type, words in _WIDE_TYPES.items() if any(map(words.search, images))]
        return Binary(self.driver, self.architecture, tuple(needed), images)


def vulkan_target(architecture: str) -> VulkanTarget:
    if architecture:
        raise Error(f"unknown target 'vulkan:{architecture}'; use vulkan, which serves every adapter")
    return VulkanTarget("wgsl", GpuMachine(32, SHARED_BYTES, 32))
