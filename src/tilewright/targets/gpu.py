"""What the GPU targets have in common."""

from dataclasses import dataclass
from typing import ClassVar

from tilewright.base.errors import Error
from tilewright.ir import tile
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.gpu.contraction_schedule import depth_splits
from tilewright.kernels.gpu.generate import generate
from tilewright.kernels.gpu.machine import GpuMachine
from tilewright.kernels.group import Group


@dataclass(frozen=True)
class GpuTarget:
    architecture: str
    machine: GpuMachine
    narrows_indices: ClassVar[bool] = True
    dot: ClassVar[None] = None

    def packing(self, contraction: Tensor) -> None:
        """Tiles are staged anyway, so packing would gain nothing."""

    def winograd_size(self, convolution: Contraction) -> None:
        return None

    def depth_splits(self, contraction: Contraction) -> int:
        return depth_splits(contraction, self.machine)

    def generate(self, group: Group) -> object:
        return generate(group, self.machine)

    def check_shared_memory(self, launch: tile.Launch) -> None:
        assert isinstance(launch.scratch_bytes, int)
        if launch.scratch_bytes > self.machine.shared_bytes:
            raise Error(
                f"the kernel {launch.name} needs {launch.scratch_bytes} bytes of shared memory, but "
                f"{self.architecture} has {self.machine.shared_bytes}: use smaller tiles or fewer stages"
            )
