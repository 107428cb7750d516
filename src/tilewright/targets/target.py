"""What the compiler asks of a back end."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from tilewright.ir import tile
from tilewright.ir.tensor import Tensor
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.cpu.machine import Dot
from tilewright.kernels.group import Group
from tilewright.kernels.knobs import Knobs
from tilewright.runtime.program import Binary


class Target(Protocol):
    narrows_indices: ClassVar[bool]
    """Whether 32-bit index arithmetic is faster, so that it should be used where it is enough."""
    largest_head: ClassVar[int]
    """Attention with a larger head is not fused into one kernel."""

    @property
    def identity(self) -> str:
        """Equal for targets on which the same schedules are best."""

    @property
    def dot(self) -> Dot | None:
        """The instruction for 8-bit products."""

    def packing(self, contraction: Tensor) -> tuple[int, int] | None:
        """How many columns, and how many steps of depth, of a constant right operand to pack together."""

    def winograd_size(self, convolution: Contraction) -> int:
        """The size of tile, if this is a 3x3 convolution that is faster in Winograd's form; otherwise 0."""

    def depth_splits(self, contraction: Contraction) -> int:
        """In how many equal parts to cut the depth."""

    def generate(self, group: Group, knobs: Knobs) -> object:
        """Write the group's kernel with its builder, and return the schedule that was used."""

    def decide(self, group: Group, knobs: Knobs) -> tuple[object, float]:
        """The schedule and its predicted time, for a group that has not been laid out. Writes no code."""

    def build(
        self, code: Sequence[tile.KernelOp | tile.FunctionOp], dump: Path | None, unroll: bool
    ) -> Binary:
        """Machine code for the kernels. With `dump`, each one's listings are written there too."""
