"""What the GPU targets have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from tilewright.base.errors import Error
from tilewright.graph.fuse_attention import MAX_HEAD
from tilewright.ir import tile
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction, knobs_of
from tilewright.kernels.gpu.contraction_schedule import depth_splits
from tilewright.kernels.gpu.generate import decide, generate
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs

T = TypeVar("T")


@dataclass(frozen=True)
class GpuTarget:
    architecture: str
    machine: GpuMachine
    narrows_indices: ClassVar[bool] = True
    largest_head: ClassVar[int] = MAX_HEAD
    dot: ClassVar[None] = None

    @property
    def identity(self) -> str:
        return f"gpu {self.architecture}"

    def packing(self, contraction: Tensor) -> None:
        """Tiles are staged anyway, so packing would gain nothing."""

    def winograd_size(self, convolution: Contraction) -> int:
        return 0

    def depth_splits(self, contraction: Contraction) -> int:
        return depth_splits(contraction, self.machine, knobs_of(contraction.result))

    def generate(self, group: Group, knobs: Knobs) -> object:
        return generate(group, self.machine, knobs)

    def decide(self, group: Group, knobs: Knobs) -> tuple[object, float]:
        return decide(group, self.machine, knobs)

    def checked_kernels(self, code: Sequence[tile.KernelOp | tile.FunctionOp]) -> list[tile.KernelOp]:
        """GPU generators share no functions."""
        kernels = [op for op in code if isinstance(op, tile.KernelOp)]
        for launch in (kernel.record for kernel in kernels):
            if launch.scratch_bytes > self.machine.shared_bytes:
                raise Error(
                    f"the kernel {launch.name} needs {launch.scratch_bytes} bytes of shared memory, but "
                    f"{self.architecture} has {self.machine.shared_bytes}: use smaller tiles or fewer stages"
                )
        return kernels


def row_of(architectures: Mapping[str, T], name: str) -> T:
    if name not in architectures:
        raise Error(f"unknown architecture '{name}'; use one of {', '.join(architectures)}")
    return architectures[name]
