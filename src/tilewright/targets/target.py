"""What the compiler asks of a back end."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Protocol

from tilewright.ir import tile
from tilewright.kernels.contraction import Contraction
from tilewright.kernels.group import Group
from tilewright.runtime.program import Binary


class Target(Protocol):
    narrows_indices: ClassVar[bool]
    """Whether 32-bit index arithmetic is faster, so that it should be used where it is enough."""

    def panel_width(self, contraction: Contraction) -> int | None:
        """How many columns of a constant right operand to pack side by side, if any."""

    def depth_splits(self, contraction: Contraction) -> int:
        """In how many equal parts to cut the depth."""

    def generate(self, group: Group) -> object:
        """Write the group's kernel with its builder, and return the schedule that was used."""

    def build(
        self, code: Sequence[tile.KernelOp | tile.FunctionOp], dump: Path | None, unroll: bool
    ) -> Binary:
        """Machine code for the kernels. With `dump`, each one's listings are written there too."""
