"""Any Vulkan device, through WGSL."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.base.errors import Error
from tilewright.ir import tile
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.runtime.program import Binary
from tilewright.targets.gpu import GpuTarget
from tilewright.targets.wgsl.emitter import emit

SHARED_BYTES = 30 << 10
"""Nearly every adapter has 32 KiB, of which exchanges between threads may take some."""


@dataclass(frozen=True)
class VulkanTarget(GpuTarget):
    def build(
        self, code: Sequence[tile.KernelOp | tile.FunctionOp], dump: Path | None, unroll: bool
    ) -> Binary:
        images = []
        for op in code:
            assert isinstance(op, tile.KernelOp)
            self.check_shared_memory(op.record)
            images.append(emit(op).encode())
            if dump:
                (dump / f"{op.record.name}.wgsl").write_bytes(images[-1])
        return Binary("vulkan", self.architecture, (), tuple(images))


def vulkan_target(architecture: str) -> VulkanTarget:
    if architecture:
        raise Error(f"unknown target 'vulkan:{architecture}'; use vulkan, which serves every adapter")
    return VulkanTarget("wgsl", GpuMachine(32, SHARED_BYTES, 32))
